import keras
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from keras import ops
from scipy import stats

import federated
from federated import aggregators, attacks
from helpers import assert_close, assert_same, classifier, flat, overflowing, population, pulling
from tfgda import InputError

pytestmark = pytest.mark.usefixtures("quick_lowering")


def krum(rows, share, keep):
    near = max(len(rows) - int(share * len(rows) + 1e-9) - 2, 1)
    distances = np.sort(((rows[:, None] - rows) ** 2).sum(axis=2))[:, 1:]
    scores = distances[:, :near].sum(axis=1)
    return rows[np.argsort(scores)[:keep]].mean(axis=0), np.sort(scores)


@pytest.mark.once
@settings(max_examples=15)
@given(st.integers(0, 999), st.integers(1, 9), st.sampled_from([0, 0.1, 0.3, 0.49]))
def test_rules_match_numpy_and_ignore_absent_rows(seed, count, share):
    rng = np.random.default_rng(seed)
    rows, present = rng.normal(size=(9, 6)).astype("float32"), rng.permutation(9) < count
    tensors = federated.Weights(map(ops.array, (rows[:, :4].reshape(9, 2, 2), rows[:, 4:])))
    reports = aggregators.Upload(tensors, federated.Weights([]), ())

    def combined(rule):
        return rule.combine(reports, ops.array(present)).pseudo_gradient

    assert_close(combined(aggregators.Median()), np.median(rows[present], axis=0))
    assert_close(combined(aggregators.TrimmedMean(share)), stats.trim_mean(rows[present], share))
    expected, scores = krum(rows[present], share, 2)
    if count < 3 or scores[2] - scores[1] > 1e-3:
        assert_close(combined(aggregators.Krum(share, keep=2)), expected)


UPDATES = np.random.default_rng(0).normal(size=(7, 5)) * np.arange(1, 8)[:, None] / 10
LENGTHS = np.linalg.norm(UPDATES, axis=1, keepdims=True)


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        (aggregators.Median(), np.median(UPDATES, axis=0)),
        (aggregators.Krum(), krum(UPDATES, 0.3, 1)[0]),
        (aggregators.NormBound(0.5), (UPDATES * np.minimum(1, 0.5 / LENGTHS)).mean(axis=0)),
    ],
    ids=["median", "krum", "bound"],
)
def test_in_a_round_sizes_and_clients_that_fail_count_for_nothing(rule, expected):
    model, clients = pulling(UPDATES, sizes=[1, 9, 1, 1, 2, 1, 30])
    clients["bad"] = np.full((2, 5), 3e38, "float32"), np.ones(2)
    simulation = federated.Simulation(model, federated.FedAvg(), clients, aggregator=rule)
    with pytest.warns(RuntimeWarning, match="bad"):
        simulation.run_round(clients)
    assert_close(model.get_weights(), -expected)


def test_a_median_covers_batch_statistics():
    clients = population(4, 4) | {"far": (overflowing(4)[0] / 1e35, np.zeros(4))}
    model = classifier(keras.layers.BatchNormalization(momentum=0.0))
    rule = aggregators.Median()
    federated.Simulation(model, federated.FedAvg(), clients, aggregator=rule).fit(1, verbose=0)
    means = [x.mean(axis=0) for x, _ in clients.values()]
    assert_close(model.layers[0].moving_mean.numpy(), np.median(means, axis=0))


def test_a_secure_sum_keeps_its_error_bound_and_counts_what_it_clamps():
    sizes, rule = np.array([1, 3, 1, 1, 2, 1, 5]), aggregators.SecureSum(bits=8, bound=8)
    model, clients = pulling([*UPDATES, [0, 0, 0, 20, -20]], [*sizes, 2])
    simulation = federated.Simulation(model, federated.FedAvg(), clients, aggregator=rule)
    assert "federated_secure_sum" in str(simulation.process.next.to_building_block())
    assert simulation.run_round(range(7))["clamped_values"] == 0
    before = flat(model.get_weights())
    error = abs(before + np.average(UPDATES, axis=0, weights=sizes)).max()
    assert rule.step / 100 < error < rule.step
    assert simulation.run_round([7])["clamped_values"] == 2
    assert_close(flat(model.get_weights()) - before, np.array([0, 0, 0, -8, 8]), rule.step)
    with pytest.raises(InputError, match="bits=19"):
        aggregators.SecureSum().check_cohort(2049)


def test_sign_flippers_are_the_stated_share_and_send_ten_times_the_opposite():
    model, clients = pulling(np.eye(10))
    simulation = federated.Simulation(model, federated.FedAvg(), clients, attack=attacks.SignFlip())
    simulation.fit(1, verbose=0)
    attacking = np.isin(np.arange(10), list(simulation.attackers))
    assert attacking.sum() == 2
    assert_close(model.get_weights(), np.where(attacking, 1, -0.1))


@pytest.mark.once
@pytest.mark.parametrize("loss", ["sparse_categorical", "categorical", "binary"])
def test_label_flippers_train_on_reversed_classes(loss):
    (x, y), classes = population(9)["a"], 2 if loss == "binary" else 3

    def trained(labels, attack):
        keras.utils.set_random_seed(0)
        last = (1, "sigmoid") if loss == "binary" else (3, "softmax")
        model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(*last)])
        model.compile("sgd", f"{loss}_crossentropy")
        data = {"a": (x, np.eye(3)[labels] if loss == "categorical" else labels)}
        options = {"attack": attack, "lowering": "eager"}
        federated.Simulation(model, federated.FedAvg(), data, **options).run_round("a")
        return model.get_weights()

    flipped = trained(y % classes, attacks.LabelFlip(["a"], scale=1))
    assert_same(flipped, trained(classes - 1 - y % classes, None))
