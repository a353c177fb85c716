"""Convolution as matrix products and pooling as selections, where a CPU runs those faster."""

import functools
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from tfgda import keras_internals

Tensor = Any


def is_plain(layer: Any) -> bool:
    """Whether `conv2d` can stand in for the layer's own. A subclass may mean something else."""
    return (
        type(layer) is keras.layers.Conv2D
        and layer.data_format == "channels_last"
        and layer.groups == 1
        and layer.dilation_rate == (1, 1)
    )


def use_fastest_forms(model: keras.Model) -> None:
    """On a CPU, has the model's convolutions of small maps run as matrix products.

    The backends' own gradients are up to 100 times slower there. The saved model is unchanged.
    """
    if all(device.startswith("cpu") for device in keras.distribution.list_devices()):
        for layer in filter(is_plain, keras_internals.all_layers(model)):
            # Through `vars`, which Keras does not track.
            vars(layer)["convolution_op"] = functools.partial(
                _by_map_size, strides=layer.strides, padding=layer.padding
            )


def _by_map_size(x: Tensor, kernel: Tensor, *, strides: tuple[int, int], padding: str) -> Tensor:
    if None not in tuple(x.shape[1:3]) and tuple(kernel.shape[:2]) != (1, 1):
        positions = x.shape[1] * x.shape[2] / (strides[0] * strides[1])
        if positions <= 4 or 8 * positions < kernel.shape[-1]:
            return conv2d(x, kernel, strides=strides, padding=padding, spectral=False)
    return ops.conv(x, kernel, strides, padding, "channels_last")


def suits_spectral(kernel_shape: Sequence[int], strides: Sequence[int]) -> bool:
    """Whether the saved products outweigh the transforms: they do for large, deep kernels."""
    tall, wide, channels, filters = kernel_shape
    return tuple(strides) == (1, 1) and tall * wide >= 25 and min(channels, filters) >= 16


def conv2d(
    x: Tensor, kernel: Tensor, *, strides: tuple[int, int], padding: str, spectral: bool = True
) -> Tensor:
    """`keras.ops.conv` for images with the channels last."""
    if padding == "same" and tuple(x.shape[1:3]) == (1, 1):
        # All other taps fall on the padding.
        row, column = ((taps - 1) // 2 for taps in kernel.shape[:2])
        kernel = kernel[row : row + 1, column : column + 1]
    elif padding == "same":
        margins = []
        for size, taps, stride in zip(x.shape[1:3], kernel.shape[:2], strides, strict=True):
            missing = max((size - 1) // stride * stride + taps - size, 0)
            margins.append((missing // 2, missing - missing // 2))
        x = ops.pad(x, [(0, 0), *margins, (0, 0)])
    if spectral and "float32" in str(x.dtype) and suits_spectral(kernel.shape, strides):
        return _spectral(x, ops.convert_to_tensor(kernel))
    return _patches(x, kernel, strides)


def _patches(x: Tensor, kernel: Tensor, strides: tuple[int, int]) -> Tensor:
    tall, wide, channels, filters = kernel.shape
    rows, columns = x.shape[1] - tall + 1, x.shape[2] - wide + 1
    x = ops.concatenate([x[:, :, j : j + columns : strides[1]] for j in range(wide)], axis=-1)
    x = ops.concatenate([x[:, i : i + rows : strides[0]] for i in range(tall)], axis=-1)
    depth = tall * wide * channels
    product = ops.matmul(ops.reshape(x, (-1, depth)), ops.reshape(kernel, (depth, filters)))
    return ops.reshape(product, (-1, *x.shape[1:3], filters))


def _fourier_matrices(size: int, taps: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A, B and C such that C @ ((A @ signal) * (B @ filter)) is their valid correlation.

    This is the discrete Fourier transform, with three real products for each complex one.
    """
    signal, filter_, inverse = [], [], []
    for frequency in range(size // 2 + 1):
        angles = 2 * np.pi * frequency * np.arange(size) / size
        cos, sin = np.cos(angles), np.sin(angles)
        if 2 * frequency % size == 0:
            signal += [cos]
            filter_ += [cos]
            inverse += [cos]
        else:
            signal += [cos, sin, cos + sin]
            filter_ += [cos, sin, cos - sin]
            inverse += [2 * (cos - sin), 2 * (cos + sin), 2 * sin]
    return (
        np.array(signal, "float32"),
        np.array(filter_, "float32")[:, :taps],
        np.array(inverse, "float32").T[: size - taps + 1] / size,
    )


def _transform(down: np.ndarray, across: np.ndarray, x: Tensor) -> Tensor:
    """Multiplies the first axis of `x` by `down` and the second by `across`."""
    height, width, *rest = x.shape
    x = ops.reshape(ops.matmul(down, ops.reshape(x, (height, -1))), (len(down), width, -1))
    x = ops.matmul(ops.broadcast_to(across, (len(down), *across.shape)), x)
    return ops.reshape(x, (len(down), len(across), *rest))


def _spectral(x: Tensor, kernel: Tensor) -> Tensor:
    signal, filter_, inverse = zip(
        _fourier_matrices(x.shape[1], kernel.shape[0]),
        _fourier_matrices(x.shape[2], kernel.shape[1]),
        strict=True,
    )
    spectrum = _transform(signal[0], signal[1], ops.transpose(x, (1, 2, 0, 3)))
    product = ops.matmul(spectrum, _transform(filter_[0], filter_[1], kernel))
    return ops.transpose(_transform(inverse[0], inverse[1], product), (2, 0, 1, 3))


def max_pool_2x2(inputs: Tensor) -> Tensor:
    """As in Keras, the first of several equal maxima gets the gradient."""
    batch, height, width, channels = inputs.shape
    rows, columns = height // 2, width // 2
    windows = (batch, rows, 2, columns, 2, channels)
    spread = (batch, rows, 1, columns, 1, channels)

    @ops.custom_gradient
    def pool(x: Tensor) -> tuple[Tensor, object]:
        a, b, c, d = (x[:, :, i, :, j] for i in (0, 1) for j in (0, 1))
        peak = ops.maximum(ops.maximum(a, b), ops.maximum(c, d))
        first = ops.where(a == peak, 0, ops.where(b == peak, 1, ops.where(c == peak, 2, 3)))

        def gradient(*args: Tensor) -> Tensor:
            chosen = ops.reshape(first, spread) == np.arange(4, dtype="int32").reshape(2, 1, 2, 1)
            return ops.where(chosen, ops.reshape(args[-1], spread), ops.zeros((), x.dtype))

        return peak, gradient

    return pool(ops.reshape(inputs[:, : 2 * rows, : 2 * columns], windows))
