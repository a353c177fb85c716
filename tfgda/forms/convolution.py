"""Convolution as matrix products, where those are faster than the backend's own."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from tfgda import backend, keras_internals
from tfgda.forms import bilinear, products

Tensor = Any
Pair = tuple[int, int]
Shape = Sequence[int]

# Thinner products run too far below the processor's rate, and larger transforms save nothing.
_LEAST_CHANNELS, _LARGEST_MAP = 16, 256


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
    if backend.on_cpu():
        for layer in filter(is_plain, keras_internals.all_layers(model)):
            # Through `vars`, which Keras does not track.
            vars(layer)["convolution_op"] = functools.partial(
                by_map_size, strides=layer.strides, padding=layer.padding
            )


def by_map_size(x: Tensor, kernel: Tensor, *, strides: Pair, padding: str) -> Tensor:
    """Our form where it beats the backend's own CPU kernels, and those elsewhere."""
    if None not in tuple(x.shape[1:3]) and tuple(kernel.shape[:2]) != (1, 1):
        positions = x.shape[1] * x.shape[2] / (strides[0] * strides[1])
        # The transforms gain only where a compiler runs them, as it always does on JAX.
        spectral = keras.config.backend() == "jax"
        saves = spectral and share_of_products(x.shape, kernel.shape, strides, padding) < 0.5
        if saves or positions <= 4 or 8 * positions < kernel.shape[-1]:
            return conv2d(x, kernel, strides=strides, padding=padding, spectral=spectral)
    return ops.conv(x, kernel, strides, padding, "channels_last")


def margins(sizes: Shape, taps: Shape, strides: Shape, padding: str) -> list[Pair]:
    """The zeros before and after each axis."""
    missing = (
        max((size - 1) // stride * stride + span - size, 0) if padding == "same" else 0
        for size, span, stride in zip(sizes, taps, strides, strict=True)
    )
    return [(count // 2, count - count // 2) for count in missing]


def _axes(image: Shape, kernel: Shape, strides: Shape, padding: str) -> list[bilinear.Axis]:
    zeros = margins(image[1:3], kernel[:2], strides, padding)
    return [bilinear.axis(image[1 + axis], kernel[axis], *zeros[axis]) for axis in (0, 1)]


def share_of_products(image: Shape, kernel: Shape, strides: Shape, padding: str) -> float:
    """The arithmetic of the `bilinear` form over that of the direct one, or 1 if it saves none."""
    if tuple(strides) != (1, 1) or min(kernel[:2]) < 3 or min(kernel[2:]) < _LEAST_CHANNELS:
        return 1
    if not 1 < min(image[1:3]) <= max(image[1:3]) <= _LARGEST_MAP:
        return 1
    axes = _axes(image, kernel, strides, padding)
    direct = math.prod(kernel) * len(axes[0].inverse) * len(axes[1].inverse)
    return min(1, bilinear.multiply_adds(axes, kernel[2], kernel[3], image[0] or 32) / direct)


def conv2d(
    x: Tensor, kernel: Tensor, *, strides: Pair, padding: str, spectral: bool = True
) -> Tensor:
    """`keras.ops.conv` for images with the channels last. `spectral` allows the `bilinear` form."""
    settings = x.shape, kernel.shape, strides, padding
    if spectral and "float64" not in str(x.dtype) and share_of_products(*settings) < 1:
        # The transforms would lose most of 16 bits, and save more time than those do.
        y = bilinear.convolve(
            ops.cast(x, "float32"), ops.cast(kernel, "float32"), *_axes(*settings)
        )
        return ops.cast(y, x.dtype)
    live, zeros = [slice(None)] * 2, margins(x.shape[1:3], kernel.shape[:2], strides, padding)
    for axis, size in enumerate(x.shape[1:3]):
        if padding == "same" and size <= strides[axis]:
            # The axis has one output, and all other taps fall on the padding.
            live[axis] = slice(zeros[axis][0], zeros[axis][0] + size)
    kernel = kernel if live == [slice(None)] * 2 else kernel[tuple(live)]
    x = patches(x, kernel.shape[:2], strides, padding)
    depth, filters = x.shape[-1], kernel.shape[-1]
    y = products.matmul(ops.reshape(x, (-1, depth)), ops.reshape(kernel, (depth, filters)))
    return ops.reshape(y, (-1, *x.shape[1:3], filters))


def patches(x: Tensor, taps: Shape, strides: Pair, padding: str) -> Tensor:
    """For each output, the inputs that it is made of."""
    zeros, (tall, wide) = margins(x.shape[1:3], taps, strides, padding), taps
    x = ops.pad(x, [(0, 0), *zeros, (0, 0)]) if np.any(zeros) else x
    rows, columns = x.shape[1] - tall + 1, x.shape[2] - wide + 1
    x = ops.concatenate([x[:, :, j : j + columns : strides[1]] for j in range(wide)], axis=-1)
    return ops.concatenate([x[:, i : i + rows : strides[0]] for i in range(tall)], axis=-1)
