"""The two networks of the thesis's federated experiments, a linear model, one for text, and two
that explain themselves."""

import math
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import layers

from tfgda.errors import InputError, check_choice
from tfgda.gaussian_experts import GaussianExperts
from tfgda.layers import NeuralAdditive

__all__ = ["GaussianExperts", "cnn", "gru", "linear", "mlp", "nam", "standardization"]

_SMALLEST_CNN_SIDE = 16


def _uniform(fan_in: int) -> dict[str, Any]:
    limit = 1 / math.sqrt(fan_in)
    return {
        name: keras.initializers.RandomUniform(-limit, limit)
        for name in ("kernel_initializer", "bias_initializer")
    }


def _hidden(kind: Any, x: Any, *shape: int, normalization: str | None) -> Any:
    """A dense or convolutional layer and its ReLU, with any normalization between them."""
    start = _uniform(x.shape[-1] * math.prod(shape[1:]) ** 2)
    if normalization is None:
        return kind(*shape, activation="relu", **start)(x)
    by_batch = check_choice("normalization", normalization, ("batch", "group")) == "batch"
    # Keras's momentum of 0.99 would leave the statistics far behind in a round's few steps.
    norm = layers.BatchNormalization(momentum=0.9) if by_batch else layers.GroupNormalization(2)
    return layers.ReLU()(norm(kind(*shape, **start)(x)))


def _finish(
    name: str, inputs: Any, x: Any, widths: Sequence[int], classes: int, normalization: str | None
) -> keras.Model:
    x = layers.Flatten()(x)
    for width in widths:
        x = _hidden(layers.Dense, x, width, normalization=normalization)
    return keras.Model(inputs, layers.Dense(classes, **_uniform(x.shape[-1]))(x), name=name)


def linear(
    input_shape: Sequence[int], num_classes: int = 1, preprocessing: keras.Layer | None = None
) -> keras.Model:
    """Logistic or linear regression. Its weights start at 0.

    >>> linear((13,), 2).count_params()
    28
    """
    inputs = keras.Input(tuple(input_shape))
    x = layers.Flatten()(inputs if preprocessing is None else preprocessing(inputs))
    outputs = layers.Dense(num_classes, kernel_initializer="zeros")(x)
    return keras.Model(inputs, outputs, name="linear")


def mlp(
    input_shape: Sequence[int],
    num_classes: int,
    preprocessing: keras.Layer | None = None,
    *,
    normalization: str | None = None,
) -> keras.Model:
    """Two hidden layers of 100 units, each with any `normalization`: "batch" or "group".

    >>> mlp((28, 28), 10).count_params()
    89610
    """
    inputs = keras.Input(tuple(input_shape))
    x = inputs if preprocessing is None else preprocessing(inputs)
    return _finish("mlp", inputs, x, (100, 100), num_classes, normalization)


def cnn(
    input_shape: Sequence[int],
    num_classes: int,
    preprocessing: keras.Layer | None = None,
    *,
    normalization: str | None = None,
) -> keras.Model:
    """Two 5×5 convolutions of 64 maps, each pooled, then 384 and 192 units.

    A `normalization`, "batch" or "group", follows each convolution.

    >>> cnn((32, 32, 3), 10).count_params()
    797962
    """
    if len(input_shape) not in (2, 3) or min(input_shape[:2]) < _SMALLEST_CNN_SIDE:
        raise InputError(
            f"The CNN needs images of at least {_SMALLEST_CNN_SIDE}×{_SMALLEST_CNN_SIDE} pixels, "
            f"with any channels last, but examples have shape {tuple(input_shape)}. Use the MLP."
        )
    inputs = keras.Input(tuple(input_shape))
    x = inputs if preprocessing is None else preprocessing(inputs)
    if len(input_shape) == 2:
        x = layers.Reshape((*input_shape, 1))(x)
    for _ in range(2):
        x = _hidden(layers.Conv2D, x, 64, 5, normalization=normalization)
        x = layers.MaxPooling2D()(x)
    return _finish("cnn", inputs, x, (384, 192), num_classes, None)


def nam(
    input_shape: Sequence[int],
    num_classes: int = 1,
    preprocessing: keras.Layer | None = None,
    *,
    pairs: Sequence[tuple[int, int]] = (),
) -> keras.Model:
    """A neural additive model: logits, or a quantity. See `layers.NeuralAdditive`."""
    inputs = keras.Input(tuple(input_shape))
    x = layers.Flatten()(inputs if preprocessing is None else preprocessing(inputs))
    return keras.Model(inputs, NeuralAdditive(num_classes, pairs=pairs)(x), name="nam")


def standardization(x: np.ndarray) -> keras.layers.Normalization:
    """A layer that gives data like `x` mean 0 and variance 1.

    Each channel of an image has its own scale, as has each column of a table. Grey images, and
    rows of bytes, have one scale for all pixels: a rarely lit pixel must not be blown up.
    """
    separate = x.ndim > 3 or (x.ndim == 2 and x.dtype != np.uint8)
    columns = x.reshape(-1, x.shape[-1] if separate else 1)
    mean = columns.mean(axis=0, dtype="float64")
    # In pieces, because the deviations take eight times the memory of an image's bytes.
    pieces = np.array_split(columns, 1 + columns.size // 2**22)
    variance = sum(np.square(piece - mean).sum(axis=0) for piece in pieces) / len(columns)
    variance = np.where(variance > 1e-12, variance, 1.0)
    if separate:
        return layers.Normalization(mean=mean.tolist(), variance=variance.tolist())
    return layers.Normalization(axis=None, mean=mean.item(), variance=variance.item())


def gru(length: int | None = 80, units: int = 256) -> keras.Model:
    """A next-character model: from UTF-8 bytes, with 0 as padding, to logits of each next byte."""
    characters = keras.Input((length,), dtype="int32")
    start = keras.initializers.RandomNormal(stddev=1.0)  # Keras's is too small for plain SGD
    x = layers.Embedding(256, 32, embeddings_initializer=start, mask_zero=True)(characters)
    x = layers.GRU(units, return_sequences=True)(x)
    return keras.Model(characters, layers.Dense(256)(x), name="gru")
