"""DP-SGD at the clients: its arithmetic, its account, and an audit with planted rows."""

import keras
import numpy as np
import pytest
from scipy import stats

import federated
from federated import RowPrivacy, Simulation
from federated.privacy import accounting, accounts
from federated.training import noise, private_steps
from helpers import assert_close, assert_same, classifier, flat, population
from tfgda import InputError

pytestmark = pytest.mark.usefixtures("quick_lowering")
KEY = bytes(16)


@pytest.fixture
def without_noise(monkeypatch):
    monkeypatch.setattr(accounting, "least_multiplier", lambda *_: 0.0)


def network(*hidden, shape=(6,)):
    keras.utils.set_random_seed(0)
    model = keras.Sequential(
        [keras.Input(shape), *hidden, keras.layers.Flatten(), keras.layers.Dense(3)]
    )
    model.compile(keras.optimizers.SGD(1.0), keras.losses.SparseCategoricalCrossentropy(True))
    return model


@pytest.mark.parametrize(
    ("hidden", "shape"),
    [
        (lambda: [keras.layers.Dense(5, "tanh")], (6,)),
        (lambda: [keras.layers.Dense(5, "tanh")], (2, 6)),
        (lambda: [keras.layers.Conv2D(2, 3), keras.layers.LayerNormalization()], (5, 5, 1)),
        pytest.param(lambda: [keras.layers.GRU(2)], (3, 2), marks=pytest.mark.slow),
    ],
    ids=["dense", "dense over time", "convolution", "recurrent"],
)
def test_a_step_is_the_mean_of_the_gradients_that_keras_gives_each_clipped(
    without_noise, hidden, shape
):
    rng, model = np.random.default_rng(0), network(*hidden(), shape=shape)
    x = rng.normal(size=(7, *shape)).astype("float32") * np.geomspace(
        0.01, 30, 7, dtype="float32"
    ).reshape(-1, *[1] * len(shape))
    y, start, steps = rng.integers(3, size=7), model.get_weights(), []
    for row in range(7):
        model.train_on_batch(x[row : row + 1], y[row : row + 1])
        steps.append(flat(start) - flat(model.get_weights()))
        model.set_weights(start)
    norms = np.linalg.norm(steps, axis=1)
    clip = float(np.median(norms))
    privacy = RowPrivacy(1, clip=clip)
    Simulation(model, federated.FedAvg(), {"a": (x, y)}, privacy=privacy).fit(1, verbose=0)
    expected = (steps * np.minimum(1, clip / norms)[:, None]).mean(axis=0)
    assert flat(start) - flat(model.get_weights()) == pytest.approx(expected, abs=1e-4)


def audit(epsilon, planted=2000, groups=None, copies=1):
    """Each planted row is there by the toss of a coin, and moves one weight of its own a long way.

    Returns the ε that the best guesses prove at 99% (Steinke, Nasr and Jagielski, 2023).
    """
    there = np.random.default_rng(0).random(planted) < 0.5
    x = np.repeat(1000 * np.eye(planted, dtype="float32")[there], copies, axis=0)
    model = keras.Sequential([keras.Input((planted,)), keras.layers.Dense(1, None, False, "zeros")])
    model.compile(keras.optimizers.SGD(1e-6), "mae")
    privacy = RowPrivacy(epsilon, clip=1.0, key=KEY, groups=groups and {"a": x.argmax(axis=1)})
    settings = {"batch_size": 500, "local_steps": 4, "privacy": privacy}
    Simulation(model, federated.FedAvg(), {"a": (x, np.ones(len(x)))}, **settings).fit(3, verbose=0)
    order = np.argsort(model.get_weights()[0][:, 0])
    right = there[order[-200:]].sum() + (~there[order[:200]]).sum()
    sure = stats.beta.ppf(0.01, right, 400 - right + 1)
    return np.log(sure / (1 - sure))


def test_an_audit_finds_less_than_epsilon_and_more_without_the_noise_or_the_clip(monkeypatch):
    assert 0.2 < audit(2) < 2
    with monkeypatch.context() as patch:
        patch.setattr(private_steps, "_factors", lambda squares, real, clip: real)
        assert audit(2) > 3
    monkeypatch.setattr(accounting, "least_multiplier", lambda *_: 0.0)
    assert audit(2) > 3


@pytest.mark.once
def test_a_patient_of_many_rows_is_hidden_only_as_a_group(monkeypatch):
    assert audit(2, copies=10, groups=True) < 2
    account = accounts.Account(np.array([7, 3, 7, 7, 5]), 4000, 1)
    rows, starts = account.batches(np.random.default_rng(0))
    assert np.bincount(rows) / 4000 / account.rate == pytest.approx(
        [1 / 3, 1, 1 / 3, 1 / 3, 1], abs=0.05
    )
    assert all(np.isin(batch, [0, 2, 3]).sum() <= 1 for batch in np.split(rows, starts))
    assert np.diff(starts).var() == pytest.approx(3 * account.rate * (1 - account.rate), abs=0.05)


def test_the_generator_gives_threefrys_published_answer_and_normal_draws():
    def words(*values):
        return keras.ops.convert_to_tensor(np.array(values, "uint32").view("int32"))

    found = noise.threefry(words(0x13198A2E, 0x03707344), words(0x243F6A88), words(0x85A308D3))
    assert np.ravel(found).view("uint32").tolist() == [0xC4923A9C, 0x483DF7A0]
    first, second = (
        np.asarray(noise.normal(words(1, 2), words(step), 0, 50_000)) for step in (0, 1)
    )
    assert (
        stats.kstest(first, "norm").pvalue > 0.01 and abs(np.corrcoef(first, second)[0, 1]) < 0.02
    )


def test_the_noise_has_the_deviation_that_is_accounted_for():
    model = keras.Sequential([keras.Input((5000,)), keras.layers.Dense(1, None, False, "zeros")])
    model.compile(keras.optimizers.SGD(1.0), "mse")
    clients, privacy = {"a": (np.zeros((40, 5000)), np.zeros(40))}, RowPrivacy(3, clip=0.5)
    simulation = Simulation(model, federated.FedAvg(), clients, batch_size=10, privacy=privacy)
    simulation.fit(2, verbose=0)
    multiplier = model.get_weights()[0].std() / 8**0.5 * 10 / 0.5
    assert accounting.epsilon({(0.25, multiplier): 8}, 1e-5) == pytest.approx(3, rel=0.08)
    assert 2.99 < simulation.privacy_spent["epsilon"] <= 3


@pytest.mark.once
@pytest.mark.parametrize(
    ("rate", "multiplier", "steps", "by_opacus"),
    [
        (0.01, 1.0, 1000, 1.8294),
        (0.25, 5.0, 400, 4.4819),
        (0.004, 0.8, 20000, 5.1221),
        (1.0, 10.0, 50, 2.9444),
    ],
)
def test_epsilon_is_that_of_opacus(rate, multiplier, steps, by_opacus):
    """The figures are its PRVAccountant's, with eps_error=0.001."""
    assert accounting.epsilon({(rate, multiplier): steps}, 1e-5) == pytest.approx(
        by_opacus, rel=0.005
    )


@pytest.mark.parametrize("algorithm", [federated.AdaBest, federated.Scaffold, federated.FedCM])
def test_a_stateful_algorithm_takes_its_usual_steps_but_for_clip_and_noise(
    without_noise, algorithm
):
    clients, runs = population(8, 8, 8), []
    for privacy in (None, RowPrivacy(1, clip=1e6)):
        runs.append(Simulation(classifier(), algorithm(), clients, local_epochs=2, privacy=privacy))
        history = runs[-1].fit(3, verbose=0).history
    assert_close(*(run.get_weights() for run in runs))
    assert not {"loss", "accuracy"} & history.keys()


@pytest.mark.parametrize("name", ["FedSAM", "FedLC", "Ditto", "QFedAvg"])
def test_an_algorithm_that_reads_the_rows_itself_is_refused(name):
    with pytest.raises(InputError, match="RowPrivacy cannot go with this algorithm"):
        Simulation(
            classifier(), getattr(federated, name)(), population(8, 8), privacy=RowPrivacy(1)
        )


@pytest.mark.once
@pytest.mark.filterwarnings("ignore:Left out")
def test_a_resumed_run_repeats_its_rounds_and_pays_for_those_that_it_changes(tmp_path):
    def fit(rounds, undo=False, rate=None):
        if undo:
            max((tmp_path / "run").glob("state_*"), key=lambda one: one.stat().st_mtime).unlink()
        privacy = RowPrivacy(2, rounds=4)
        simulation = Simulation(
            classifier(), federated.FedAvg(), population(9, 30), privacy=privacy
        )
        change = keras.callbacks.LearningRateScheduler(lambda _, now: rate or now)
        settings = {"checkpoint_dir": tmp_path / "run", "checkpoint_freq": 1, "verbose": 0}
        history = simulation.fit(rounds, callbacks=[change], **settings).history
        return simulation.get_weights(), simulation.privacy_spent["epsilon"], history["clients"]

    weights, spent, _ = fit(3)
    again, same, _ = fit(3, undo=True)
    assert_same(again, weights)
    assert same == spent < 1.9
    _, spent, clients = fit(4, undo=True, rate=0.01)
    assert 1.99 < spent <= 2 and clients == [2, 2, 2, 0]
    with pytest.raises(InputError, match="chosen for 4 rounds"):
        fit(5)
