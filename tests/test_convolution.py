"""The fast forms of convolution and pooling against Keras's own."""

import keras
import numpy as np
import pytest
from keras import ops

import federated
import tfgda
from federated import runtime
from helpers import COMPILED_LOWERINGS, assert_close
from tfgda import convolution


def assert_same_function(ours, theirs, *arrays):
    """In value, and in the gradient of a random projection."""
    tensors = federated.Weights(map(ops.convert_to_tensor, arrays))
    probe = np.random.default_rng(1).normal(size=theirs(*tensors.tensors).shape).astype("float32")

    def measure(function):
        def loss(weights):
            output = function(*weights.tensors)
            return ops.sum(output * probe), output

        (_, output), gradient = runtime.value_and_grad(loss, tensors)
        return output, *gradient.tensors

    for actual, expected in zip(measure(ours), measure(theirs), strict=True):
        assert actual.shape == expected.shape
        assert_close(actual, expected, 3e-6 * np.abs(expected).max())


@pytest.mark.parametrize(
    ("image", "kernel", "strides", "padding", "spectral"),
    [
        ((14, 14), (5, 5, 16, 16), (1, 1), "valid", True),
        ((9, 12), (5, 6, 16, 20), (1, 1), "same", True),
        ((5, 5), (5, 5, 16, 16), (1, 1), "valid", True),
        ((9, 8), (5, 5, 3, 4), (1, 1), "valid", False),
        ((9, 8), (3, 2, 2, 4), (2, 3), "same", False),
        ((8, 9), (1, 1, 2, 4), (2, 2), "valid", False),
        ((1, 1), (3, 4, 2, 4), (2, 2), "same", False),
        ((2, 2), (3, 3, 2, 4), (1, 1), "same", False),
    ],
)
def test_convolution(image, kernel, strides, padding, spectral):
    assert convolution.suits_spectral(kernel, strides) == spectral
    rng = np.random.default_rng(0)
    assert_same_function(
        lambda x, k: convolution.conv2d(x, k, strides=strides, padding=padding),
        lambda x, k: ops.conv(x, k, strides, padding),
        rng.normal(size=(2, *image, kernel[2])).astype("float32"),
        rng.normal(size=kernel).astype("float32"),
    )


def test_pooling_with_ties_and_odd_sizes():
    x = np.random.default_rng(0).integers(3, size=(2, 7, 9, 3)).astype("float32")
    assert_same_function(convolution.max_pool_2x2, lambda x: ops.max_pool(x, 2, 2), x)


@pytest.mark.slow
@pytest.mark.parametrize("lowering", COMPILED_LOWERINGS)
def test_the_cnn_steps_as_in_keras_and_is_left_unchanged(lowering):
    rng = np.random.default_rng(0)
    data = rng.normal(size=(6, 20, 20, 3)).astype("float32"), rng.integers(4, size=6)
    model = tfgda.models.cnn((20, 20, 3), 4)
    model.compile(keras.optimizers.SGD(0.5), keras.losses.SparseCategoricalCrossentropy(True))
    start = model.get_weights()
    simulation = federated.Simulation(
        model, federated.FedAvg(), {0: data, 1: data}, lowering=lowering
    )
    simulation.run_round([0, 1])
    assert not any({"call", "convolution_op"} & vars(layer).keys() for layer in model.layers)
    model.set_weights(start)
    model.train_on_batch(*data)
    assert_close(simulation.get_weights(), model.get_weights())
