"""The fast forms of layers against Keras's own."""

import functools

import keras
import numpy as np
import pytest
from keras import ops

import federated
import tfgda
from federated import runtime
from federated.training import randomness
from helpers import COMPILED_LOWERINGS, assert_close
from tfgda.forms import choosing, convolution, dense, pooled_convolution, pooling, products


def assert_same_function(ours, theirs, *arrays, error=3e-6):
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
        assert_close(actual, expected, error * np.abs(expected).max())


@pytest.mark.parametrize(
    ("image", "kernel", "strides", "padding", "spectral"),
    [
        ((14, 14), (5, 5, 16, 16), (1, 1), "valid", True),
        ((9, 12), (5, 6, 16, 20), (1, 1), "same", True),
        ((5, 5), (5, 5, 16, 16), (1, 1), "valid", False),
        ((9, 8), (5, 5, 3, 4), (1, 1), "valid", False),
        ((9, 8), (3, 2, 2, 4), (2, 3), "same", False),
        ((8, 9), (1, 1, 2, 4), (2, 2), "valid", False),
        ((1, 1), (3, 4, 2, 4), (2, 2), "same", False),
        ((2, 2), (3, 3, 2, 4), (1, 1), "same", False),
        ((2, 1), (3, 3, 2, 4), (2, 2), "same", False),
        ((2, 2), (3, 3, 32, 32), (1, 1), "same", True),
        ((4, 4), (3, 3, 32, 32), (1, 1), "same", True),
        ((7, 2), (3, 3, 32, 32), (1, 1), "same", True),
        ((13, 10), (3, 3, 32, 48), (1, 1), "valid", True),
        ((9, 12), (3, 5, 32, 32), (1, 1), "same", True),
    ],
)
def test_convolution(image, kernel, strides, padding, spectral):
    share = convolution.share_of_products((32, *image), kernel, strides, padding)
    assert (share < 1) == spectral
    rng = np.random.default_rng(0)
    assert_same_function(
        lambda x, k: convolution.conv2d(x, k, strides=strides, padding=padding),
        lambda x, k: ops.conv(x, k, strides, padding),
        rng.normal(size=(32, *image, kernel[2])).astype("float32"),
        rng.normal(size=kernel).astype("float32"),
    )


@pytest.mark.parametrize(
    ("size", "strides", "padding"),
    [((2, 2), (2, 2), "valid"), ((3, 3), (2, 2), "same"), ((3, 2), (1, 3), "valid")],
)
def test_pooling_with_ties_and_odd_sizes(size, strides, padding):
    x = np.random.default_rng(0).integers(-3, 0, size=(2, 7, 9, 3)).astype("float32")
    assert_same_function(
        lambda x: pooling.max_pool(x, size=size, strides=strides, padding=padding),
        lambda x: ops.max_pool(x, size, strides, padding),
        x,
    )


@pytest.mark.parametrize("kind", [keras.layers.LSTM, keras.layers.GRU])
@pytest.mark.parametrize(
    ("options", "masked"),
    [
        ({"use_bias": False, "activation": "relu"}, False),
        ({"return_sequences": True, "dropout": 0.4, "seed": 1}, True),
        ({"return_sequences": True, "go_backwards": True, "zero_output_for_mask": True}, True),
    ],
)
def test_recurrent_layers(kind, options, masked):
    rng, layer = np.random.default_rng(0), kind(4, return_state=True, **options)
    layer.build((3, 5, 2))
    mask = np.array([[0, 1, 1, 0, 1], [1, 1, 1, 1, 1], [1, 1, 0, 0, 0]], bool) if masked else None
    shapes = (3, 5, 2), (3, 4), *(weight.shape for weight in layer.weights)

    def run(form, x, state, *weights):
        states = [state] * len(layer.state_size)
        given = list(zip(layer.weights, weights, strict=True))
        with keras.StatelessScope(given), choosing.in_form(layer, form):
            assert ("inner_loop" in vars(layer)) == (form != "native")
            results = layer(x, initial_state=states, mask=mask, training=True)
        return ops.concatenate([ops.reshape(result, (-1,)) for result in results])

    assert_same_function(
        functools.partial(run, "spectral"),
        functools.partial(run, "native"),
        *(rng.normal(0, 0.5, shape).astype("float32") for shape in shapes),
    )


def assert_same_in_form(model, shape, rounded=(), error=3e-6):
    def run(form, x, *weights):
        given = list(zip(model.weights, weights, strict=True))
        with keras.StatelessScope(given), choosing.in_form(model, form, rounded):
            return model(x)

    rng, shapes = np.random.default_rng(0), [shape, *(weight.shape for weight in model.weights)]
    arrays = [rng.normal(0, 0.5, shape).astype("float32") for shape in shapes]
    ours, theirs = (functools.partial(run, form) for form in ("spectral", "native"))
    assert_same_function(ours, theirs, *arrays, error=error)
    return not np.allclose(ours(*arrays), theirs(*arrays), 1e-4, 1e-4)


@pytest.mark.parametrize(
    ("size", "options", "chunks"),
    [
        (8, {"activation": "relu"}, 1),
        (11, {"use_bias": False, "padding": "same", "strides": 2}, 1),
        (9, {"activation": "relu"}, 0),
        (8, {"activation": ops.cos}, 0),
    ],
)
def test_a_convolution_and_its_pooling(size, options, chunks, monkeypatch):
    calls, in_chunks = [], pooled_convolution._in_chunks
    monkeypatch.setattr(pooled_convolution, "_CACHED_VALUES", 300)
    monkeypatch.setattr(
        pooled_convolution, "_in_chunks", lambda *args: calls.append(args[-1]) or in_chunks(*args)
    )
    x = keras.Input((size, size, 2))
    maps = keras.layers.Conv2D(4, 3, **options)(x)
    pooled = keras.layers.Flatten()(keras.layers.MaxPooling2D()(maps))
    # The maps have a second reader.
    assert_same_in_form(keras.Model(x, pooled + ops.mean(maps)), (6, size, size, 2))
    assert set(calls) == ({2} if chunks else set())


@pytest.mark.parametrize(
    ("equation", "output", "axes"),
    [
        (None, 5, 1),
        ("abcd,de->abce", (3, 4, 5), 1),
        ("abcd,def->abcef", (3, 4, 5, 3), 1),
        ("abcd,cde->abe", (3, 5), 2),
        ("abcd,bde->abce", (3, 4, 5), 0),
    ],
)
def test_lora_beside_the_kernel(equation, output, axes):
    options = {"activation": "tanh", "lora_rank": 2, "lora_alpha": 3}
    layer = (
        keras.layers.EinsumDense(equation, output, bias_axes="e", **options)
        if equation
        else keras.layers.Dense(output, **options)
    )
    layer.build((2, 3, 4, 6))
    assert dense.summed_axes(layer) == axes
    assert_same_in_form(layer, (2, 3, 4, 6), error=1e-5)


@pytest.mark.parametrize("kind", [keras.layers.Dense, keras.layers.LSTM])
def test_large_products_in_bfloat16_keep_eight_bits(kind, monkeypatch):
    monkeypatch.setattr(products, "_LEAST_SIDE", 4)
    layer = kind(4)
    layer.build((3, 2, 5))
    assert assert_same_in_form(layer, (3, 2, 5), [layer], error=2e-2)
    assert not assert_same_in_form(layer, (3, 2, 5))


def test_dropout_keeps_its_share_of_each_row_and_column_independently():
    layer = keras.layers.Dropout(0.25, seed=0)
    with randomness.hashed_dropout(layer):
        first, second = (np.asarray(layer(np.ones((400, 512), "f4"), training=True)) for _ in "12")
        assert np.asarray(layer(np.ones((2, 2), "f4"))).all()
    assert_close(np.unique(first), [0, 4 / 3])
    for axis in (0, 1):
        deviation = np.sqrt(1 / 3 / first.shape[axis])
        assert 0.85 < np.std(first.mean(axis)) / deviation < 1.15
    assert abs(first.mean() - 1) < 0.005
    for other in (second, np.roll(first, 1, 0), np.roll(first, 1, 1)):
        assert abs(np.corrcoef(first.ravel(), other.ravel())[0, 1]) < 0.01


@pytest.mark.slow
@pytest.mark.skipif(keras.config.backend() != "tensorflow", reason="JAX always compiles")
@pytest.mark.parametrize(("interpolation", "compiles"), [("bilinear", True), ("bicubic", False)])
def test_an_adapted_cnn_trains_in_xla_if_it_can_as_it_does_without(
    interpolation, compiles, monkeypatch
):
    import tensorflow as tf

    monkeypatch.setattr(choosing, "_MANY_MULTIPLY_ADDS", 1e5)
    body = keras.layers.Conv2D(32, 3), keras.layers.MaxPooling2D(), keras.layers.Flatten()
    resizing = keras.layers.Resizing(8, 8, interpolation)
    source = keras.Sequential([keras.Input((10, 10, 32)), resizing, *body, keras.layers.Dense(2)])
    x, y, ends = np.random.default_rng(0).normal(size=(20, 10, 10, 32)), np.arange(20) % 3, []
    for options, chosen in [({}, True), ({"jit_compile": False}, False)]:
        model = tfgda.adapt(source, 3)
        model.compile(keras.optimizers.SGD(0.1), **options)
        model.fit(x, y, 16, shuffle=False, verbose=0)
        graphs = tf.function(model.train_function).get_concrete_function([(x[:2], y[:2])]).graph
        functions = graphs.as_graph_def().library.function
        assert any(one.attr["_XlaMustCompile"].b for one in functions) == (chosen and compiles)
        ends.append(model.get_weights())
    assert_close(*ends, 1e-4)
    model.compile("sgd", lambda y, logits: ops.mean(logits))
    assert not model._trains_in_xla()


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
