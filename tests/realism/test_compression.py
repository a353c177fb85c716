import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from keras import ops

import federated
from federated import trees
from federated.compression import PowerSGD, Quantize, RandomK, TopK
from helpers import assert_close, flat, pulling

pytestmark = pytest.mark.usefixtures("quick_lowering")


def weights(*arrays):
    return federated.Weights(ops.array(array, "float32") for array in arrays)


def through(compressor, update, key=0, state=None):
    state = compressor.initial_state(update) if state is None else state
    payload, state = compressor.encode(update, state, ops.array(key, "int32"))
    size = sum(np.asarray(leaf).nbytes for leaf in trees.leaves(payload))
    return flat(compressor.decode(payload, update * 0)), size, state


@pytest.mark.once
@pytest.mark.parametrize("bits", [1, 3, 8])
def test_quantization_is_unbiased_and_within_one_level(bits):
    values = np.random.default_rng(bits).uniform(-1, 1, 700)
    update, quantize = weights(values[:600].reshape(20, 30), values[600:]), Quantize(bits, False)
    errors = np.array([through(quantize, update, key)[0] - values for key in range(100)])
    level = 2 / (2**bits - 1)
    assert abs(errors).max() < level
    # Rounding to the nearest level would leave a quarter of one.
    assert abs(errors.mean(axis=0)).mean() < 0.05 * level
    assert through(quantize, update)[1] == -(-700 // (32 * (32 // bits))) * (32 + 2) * 4


@pytest.mark.once
@settings(max_examples=10)
@given(st.integers(0, 999), st.sampled_from([Quantize(1), Quantize(2), TopK(), PowerSGD(2)]))
def test_with_feedback_the_error_is_smaller_than_the_update(seed, compressor):
    values = np.random.default_rng(seed).standard_cauchy((30, 40))
    error = through(compressor, weights(values), seed)[0] - values.ravel()
    assert np.linalg.norm(error) < np.linalg.norm(values)


def test_top_k_keeps_the_largest_of_the_whole_model():
    read, size, _ = through(TopK(0.4), weights([1, -5, 2], [4, 3]))
    assert (read.tolist(), size) == ([0, -5, 0, 4, 0], 16)


def test_power_steps_reach_the_best_low_rank_form():
    rng, state = np.random.default_rng(0), None
    kernel = (rng.normal(size=(18, 8)) * 0.5 ** np.arange(8)).reshape(3, 3, 2, 8)
    for _ in range(12):
        read, size, state = through(PowerSGD(2), weights(kernel, np.arange(8)), state=state)
    left, singular, right = np.linalg.svd(kernel.reshape(18, 8), full_matrices=False)
    assert_close(read, [left[:, :2] * singular[:2] @ right[:2], np.arange(8)], 1e-3)
    assert size == 4 * (2 * (18 + 8) + 8)


@pytest.mark.parametrize(
    ("compressor", "size"), [(TopK(0.05), 80), (Quantize(), 136), (RandomK(), 204)], ids=repr
)
def test_what_a_client_has_not_sent_is_in_its_error(compressor, size):
    updates = np.random.default_rng(0).normal(size=(2, 200))
    model, clients = pulling(updates)
    simulation = federated.Simulation(model, federated.FedAvg(), clients, compression=compressor)
    history = simulation.fit(5, verbose=0).history
    errors = [flat(state.stages) for state in simulation.next_arguments(clients)[3]]
    assert np.linalg.norm(errors) > 1
    assert_close(model.get_weights(), np.mean(errors - 5 * updates, axis=0), 1e-4)
    assert (history["bytes_up"], history["bytes_down"]) == ([2 * size] * 5, [1600] * 5)
