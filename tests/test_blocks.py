"""Several rounds in one program give what they give one by one."""

import signal

import keras
import numpy as np
import pytest
from keras import layers

import federated
import tfgda
from federated.execution import fused
from federated.runtime import backend, layer_forms, layout
from helpers import assert_close, assert_same, classifier, linear, overflowing, population

pytestmark = [
    pytest.mark.skipif(backend.name != "jax", reason="only JAX vectorizes clients"),
    pytest.mark.filterwarnings("ignore:Left out"),
]

CLIENTS = {**population(3, 17, 8, 11, 6, 0, 5, 9, 4), "bad": overflowing()}
STATE_GB = 20e-9  # AdaBest's, on `linear`


def simulate(lowering="vmap", states=None):
    budget = federated.StateBudget(
        device_gb=states and 3 * states * STATE_GB, memory_gb=2 * STATE_GB
    )
    # Only this form reads the running mean of sizes, which a left-out client must not enter.
    algorithm = federated.AdaBest(0.3, 0.5, "rescale")
    options = {"batch_size": 4, "learning_rate_decay": 0.9, "chunk_size": 2, "state_budget": budget}
    model = linear(keras.optimizers.SGD(0.01))
    return federated.Simulation(model, algorithm, CLIENTS, lowering=lowering, **options)


def outcome(simulation, **options):
    history = simulation.fit(25 - simulation.rounds, 3, verbose=0, **options).history
    logs = [history[name] for name in ("loss", "clients", "bytes_up", "client_learning_rate")]
    return simulation.get_weights("cloud"), list(map(simulation.client_state, CLIENTS)), logs


@pytest.fixture
def lengths(monkeypatch):
    """Of the blocks that are run."""
    seen, run = [], fused.run

    def counted(planned):
        logs = run(planned)
        seen.extend(map(len, logs.values()))
        return logs

    monkeypatch.setattr(fused, "run", counted)
    monkeypatch.setattr("federated.fitting.loop._BLOCK_SECONDS", 1e6)
    return seen


def test_blocks_change_no_bit_and_agree_with_clients_in_turn(lengths):
    expected = outcome(simulate(), callbacks=[keras.callbacks.Callback()])
    assert lengths == [1] * 25
    assert_same(outcome(simulate(), callbacks=[keras.callbacks.History()]), expected)
    assert max(lengths) > 2
    assert_close(outcome(simulate("xla")), expected, atol=1e-4)


@pytest.mark.parametrize(("states", "in_blocks"), [(5, True), (2, False)])
def test_states_that_spill_from_the_device_change_nothing(states, in_blocks, lengths):
    cramped = outcome(simulate(states=states))
    assert bool(lengths) == in_blocks
    assert_close(cramped, outcome(simulate()), atol=0 if in_blocks else 1e-4)


def test_blocks_end_where_scores_and_checkpoints_are_due(lengths, tmp_path):
    options = {"validation_data": CLIENTS["a"], "validation_freq": 7, "checkpoint_freq": 10}
    whole = simulate().fit(25, 3, verbose=0, checkpoint_dir=tmp_path / "whole", **options)
    assert {7, 10, 14, 20, 21, 25} <= set(np.cumsum(lengths))
    simulate().fit(14, 3, verbose=0, checkpoint_dir=tmp_path / "parts", **options)
    resumed = simulate().fit(25, 3, verbose=0, checkpoint_dir=tmp_path / "parts", **options)
    assert resumed.history["val_loss"] == whole.history["val_loss"]


def test_ctrl_c_within_a_block_leaves_a_state_to_go_on_from(monkeypatch):
    broken, finish = simulate(), fused.Block.outcome

    def interrupted(*args):
        signal.raise_signal(signal.SIGINT)
        return finish(*args)

    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(fused.Block, "outcome", interrupted)
        broken.fit(25, 3, verbose=0)
    signal.signal(signal.SIGINT, before)
    assert_same(outcome(broken)[:2], outcome(simulate())[:2])


def test_local_layers_and_statistics_in_blocks():
    def run(lowering):
        model, clients = classifier(layers.BatchNormalization()), population(5, 8, 4)
        options = {"local_layers": model.layers[-1], "lowering": lowering, "batch_size": 4}
        simulation = federated.Simulation(model, federated.Scaffold(), clients, **options)
        simulation.fit(6, 2, verbose=0)
        return simulation.get_weights(), list(map(simulation.get_client_weights, clients))

    assert_close(run("vmap"), run("xla"))


@pytest.mark.slow
def test_the_forms_for_a_gpu_take_the_steps_of_keras(monkeypatch):
    monkeypatch.setattr(backend, "accelerator", lambda: "a GPU")
    assert layer_forms.choose("vmap", "a GPU") == "shallow"
    x, y = np.random.default_rng(0).normal(size=(4, 16, 16, 3)), np.arange(4) % 2
    ours, theirs = (tfgda.models.cnn((16, 16, 3), 2) for _ in "12")
    theirs.set_weights(ours.get_weights())
    for model in (ours, theirs):
        model.compile("sgd", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    federated.Simulation(ours, federated.FedAvg(), {"a": (x, y), "b": (x, y)}).run_round("ab")
    theirs.train_on_batch(x, y)
    assert_close(ours.get_weights(), theirs.get_weights())


def test_unequal_clients_get_fewer_lanes_unless_the_device_would_idle():
    equal, unequal = np.full(100, 10), 1000 // np.arange(1, 101)
    assert layout.quickest(equal, 128, 2) == (1, 100)
    assert layout.quickest(equal, 40, 2) == (3, 34)
    assert layout.quickest(unequal, 128, 0) == (100, 1)
    assert 1 < layout.quickest(unequal, 128, 2).lanes < layout.quickest(unequal, 128, 60).lanes
