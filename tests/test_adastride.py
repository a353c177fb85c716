"""AdaStride, against singular value decompositions, closed forms and FedAvg."""

import keras
import numpy as np
import pandas as pd
import pytest

import federated
import tfgda
from federated.algorithms.adastride import flattened
from helpers import assert_close, classifier, flat, linear, population, pulling
from tfgda import runs
from tfgda.optimizers.groups import is_pretrained

pytestmark = pytest.mark.usefixtures("quick_lowering")


@pytest.mark.parametrize("shape", [(20, 6), (6, 20), (3, 3, 2, 5), (9, 1)])
@pytest.mark.parametrize("scale", [1e-6, 1e3])
def test_flattening_maps_each_singular_value_and_keeps_the_norm(shape, scale):
    rng = np.random.default_rng(len(shape))
    kernel = (scale * rng.normal(size=shape) * rng.lognormal(0, 2, shape[-1])).astype("float32")
    left, values, right = np.linalg.svd(kernel.reshape(-1, shape[-1]), full_matrices=False)
    mapped = values / np.linalg.norm(values) * 15 / 1.5**7
    for _ in range(7):
        mapped = 1.5 * mapped - 0.5 * mapped**3
    expected = left * mapped / np.linalg.norm(mapped) @ right
    assert_close(flattened(keras.ops.array(kernel), 15.0) / np.linalg.norm(values), expected, 1e-4)


def test_a_wide_kernel_is_flattened_block_by_block_and_its_zeros_stay():
    kernel = np.random.default_rng(0).normal(size=(140, 132)).astype("float32")
    kernel[7] = kernel[:, 66:] = 0
    found = np.asarray(flattened(keras.ops.array(kernel), 15.0))
    assert not found[7].any() and not found[:, 66:].any()
    assert_close(found[:, :66], flattened(keras.ops.array(kernel[:, :66]), 15.0))


def test_with_a_given_rate_its_rounds_follow_the_manual():
    """Each client's gradient is constant, and a kernel of one column has nothing to flatten."""
    pulls = np.array([[0.01, 0.0], [0.0, 0.03], [0.02, -0.01]])
    model, clients = pulling(pulls, [12] * 3)
    model.set_weights([np.ones((2, 1))])
    simulation = federated.Simulation(model, federated.AdaStride(own_rate=False), clients)
    cloud, aggregate, h, last = np.ones(2), np.ones(2), np.zeros((3, 2)), np.zeros(3)
    for t, cohort in enumerate([[0, 1], [1, 2], [0, 1, 2], [0], [0, 2]], 1):
        simulation.run_round(cohort)
        m, uploads = len(cohort), pulls[cohort] - 0.3 * h[cohort]
        h[cohort], last[cohort] = h[cohort] / (t - last[cohort, None] + 1) + uploads, t
        before, aggregate = aggregate, cloud - (1 + 0.025 * m) * uploads.mean(axis=0)
        reach = 0.03 * np.sqrt(m) * np.linalg.norm(aggregate) / np.linalg.norm(aggregate - before)
        cloud = aggregate + min(max(1 - 16 / 12 / m, 0), t / (t + 3), reach) * (aggregate - before)
        assert_close(simulation.get_weights("cloud"), cloud)


@pytest.mark.parametrize("rate", [1e-6, 1e4])
@pytest.mark.parametrize("scale", [0.1, 100])
def test_from_any_rate_and_for_any_curvature_it_finds_a_stable_rate_and_the_solution(rate, scale):
    x = scale * np.random.default_rng(0).normal(size=(256, 4))
    solution = np.array([2.0, -1.0, 0.5, 0.0])
    model = linear(keras.optimizers.SGD(rate))
    clients = federated.partition.iid(x, x @ solution, clients=4)
    simulation = federated.Simulation(model, federated.AdaStride(True), clients, local_steps=8)
    found = rate * simulation.fit(40, verbose=0).history["rate_factor"][-1]
    assert 0.1 < found * 2 * scale**2 < 2  # beyond 2 over the curvature, SGD diverges
    assert_close(model.get_weights(), solution, 1e-2)


@pytest.mark.parametrize("unit", [1e-3, 1e5])
def test_with_nothing_set_it_fits_a_quantity_in_any_unit(unit):
    x, solution = np.random.default_rng(0).normal(size=(256, 4)), np.array([2.0, -1.0, 0.5, 0.0])
    model = linear(keras.optimizers.SGD(0.1))
    clients = federated.partition.iid(x, unit * x @ solution, clients=4)
    federated.Simulation(model, federated.AdaStride(), clients, local_steps=2).fit(60, verbose=0)
    assert_close(flat(model.get_weights()) / unit, solution, 1e-2)


def test_a_model_that_already_fits_survives_the_first_round():
    model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(2, use_bias=False)])
    model.set_weights([start := 14 * np.eye(2)])
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(keras.optimizers.SGD(0.1, weight_decay=1e-4), loss)
    federated.Simulation(model, federated.AdaStride(), {"a": (np.eye(2), np.arange(2))}).fit(1)
    assert_close(model.get_weights(), start, 0.1)


@pytest.mark.parametrize(
    "optimizer",
    [
        lambda: keras.optimizers.Adam(0.01),
        lambda: keras.optimizers.SGD(0.05, momentum=0.5),
        lambda: keras.optimizers.SGD(keras.optimizers.schedules.CosineDecay(0.1, 50)),
    ],
)
def test_other_optimizers_and_schedules_keep_their_rate(optimizer):
    drifts = []
    for algorithm in (federated.FedAvg(), federated.AdaStride()):
        model = classifier(optimizer=optimizer())
        simulation = federated.Simulation(model, algorithm, population(5, 8), local_epochs=3)
        drifts.append(simulation.run_round("ab")["client_drift"])
    assert drifts[1] == pytest.approx(drifts[0], rel=1e-5)


def test_a_hook_that_sets_the_steps_rate_trains_as_that_rate_does():
    class Doubled(federated.Algorithm):
        def gradient(self, client, step):
            step.learning_rate = 2 * step.learning_rate
            return step.gradient(step.weights)

    weights = []
    for algorithm, rate in ((Doubled(), 0.1), (federated.FedAvg(), 0.2)):
        model = classifier(optimizer=keras.optimizers.SGD(rate, weight_decay=0.1))
        federated.Simulation(model, algorithm, population(5, 8), local_epochs=3).fit(2, verbose=0)
        weights.append(flat(model.get_weights()))
    assert_close(*weights)


def test_it_sends_five_numbers_more_than_fedavg():
    ours, fedavg = (
        federated.Simulation(classifier(), algorithm, population(5, 8)).process
        for algorithm in (federated.AdaStride(), federated.FedAvg())
    )
    assert (ours.bytes_down - fedavg.bytes_down, ours.bytes_up - fedavg.bytes_up) == (12, 8)


def normalized(trained=False):
    layers = [keras.layers.Dense(8), keras.layers.LayerNormalization(), keras.layers.Dense(10)]
    model = keras.Sequential([keras.Input((64,)), *layers])
    for bias in (layers[0].bias, layers[1].beta, layers[2].bias)[0 if trained else 2 :]:
        bias.assign(np.linspace(-0.1, 0.1, bias.shape[0]))
    return model


def simulation_of(model, algorithm):
    model.compile(keras.optimizers.SGD(1e-4), keras.losses.SparseCategoricalCrossentropy(True))
    x = np.random.default_rng(0).normal(size=(64, 64))
    clients = federated.partition.iid(x, x[:, :10].argmax(axis=1), clients=2)
    return federated.Simulation(model, algorithm, clients, local_steps=4)


@pytest.mark.parametrize(
    ("trained", "own_rate", "is_kept"),
    [(True, "auto", True), (True, True, False), (False, "auto", False)],
)
def test_a_pretrained_model_keeps_its_optimizers_rate(trained, own_rate, is_kept):
    simulation = simulation_of(normalized(trained), federated.AdaStride(own_rate))
    factor = simulation.fit(3, verbose=0).history["rate_factor"][-1]
    assert factor == 1 if is_kept else factor > 100


def test_a_run_resumes_with_its_own_rate_on_the_model_that_it_has_trained(tmp_path):
    model = normalized()
    first = simulation_of(model, federated.AdaStride())
    first.fit(2, verbose=0, checkpoint_dir=tmp_path)
    first.fit(2, verbose=0)
    second = simulation_of(model, federated.AdaStride())
    second.fit(4, verbose=0, checkpoint_dir=tmp_path)
    assert_close(flat(second.get_weights()), flat(first.get_weights()))


@pytest.mark.parametrize("kind", ["LSTM", "GRU", "BatchNormalization", "LayerNormalization"])
def test_no_new_layer_passes_for_pretrained(kind):
    recurrent = {"units": 3, "return_sequences": True} if kind.isupper() else {}
    layers = [getattr(keras.layers, kind)(**recurrent) for _ in range(3)]
    assert not is_pretrained(keras.Sequential([keras.Input((4, 3)), *layers]))


@pytest.mark.slow
@pytest.mark.once
@pytest.mark.usefixtures("no_pictures")
@pytest.mark.parametrize(("trained", "rate"), [(True, 3e-4), (False, 0.1)])
def test_a_pretrained_transformer_without_an_optimizer_gets_a_backbones_rate(
    trained, rate, tmp_path
):
    normalized(trained).save(path := tmp_path / "model.keras")
    federated.federate("digits", model=path, clients=10, rounds=1, output_dir=tmp_path / "run")
    logs = pd.read_csv(tmp_path / "run" / "metrics.csv").iloc[0]
    assert logs["client_learning_rate"] == pytest.approx(rate)
    assert (logs["rate_factor"] == 1) == trained


def test_own_rate_is_a_truth_value():
    with pytest.raises(tfgda.InputError, match="true or false"):
        federated.AdaStride(0.1)


def compiled():
    model = tfgda.models.linear((64,), 10)
    model.compile(keras.optimizers.SGD(1e-3), keras.losses.SparseCategoricalCrossentropy(True))
    return model


@pytest.mark.slow
@pytest.mark.once
@pytest.mark.usefixtures("no_pictures")
@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, "AdaStride(own_rate='auto'"),
        ({"learning_rate": 0.05}, "AdaStride(own_rate=False"),
        ({"model": compiled}, "AdaStride(own_rate=False"),
        ({"learning_rate": 0.05, "algorithm": "adastride(own_rate=true)"}, "AdaStride(own_rate=T"),
        ({"privacy": "rows(epsilon=8)"}, "AdaBest("),
        ({"baselines": True}, "AdaBest("),
    ],
)
def test_it_is_the_default_and_keeps_a_rate_that_the_user_chose(settings, expected, tmp_path):
    small = {"clients": 10, "rounds": 1, "model": "linear", "output_dir": tmp_path}
    federated.federate("digits", **small | settings, verbose=0)
    assert runs.read_summary(tmp_path)["settings"].startswith(expected)


@pytest.mark.slow
@pytest.mark.once
@pytest.mark.usefixtures("no_pictures")
def test_it_beats_fedavg_on_skewed_digits_even_if_both_are_averaged(tmp_path):
    settings = {"alpha": 0.1, "rounds": 15, "scored": "average", "output_dir": tmp_path}
    results = federated.federate("digits", algorithm=["fedavg", "adastride"], **settings, verbose=0)
    fedavg, ours = results.runs["test_accuracy"]
    assert ours > max(fedavg + 0.03, 0.9)
