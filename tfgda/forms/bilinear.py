"""Convolution with fewer products: transform the image and the kernel, multiply, transform back.

Every transform is a matrix product, which is what a CPU runs best.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from keras import ops

from tfgda import backend

Tensor = Any

# Of those tried, these round least: to 2e-6 of the largest output. The usual 1 and 2 give 1e-5.
_POINTS = (0, 11 / 16, -11 / 16, 11 / 8, -11 / 8)
_TILE = 4
# Up to so many positions, one product transforms both axes faster than two do.
_FEW_POSITIONS = 16


class Axis(NamedTuple):
    """`inverse @ ((signal @ x) * repeat(kernel @ k, tiles))` is the correlation of x with k."""

    signal: np.ndarray
    kernel: np.ndarray
    inverse: np.ndarray

    @property
    def tiles(self) -> int:
        return len(self.signal) // len(self.kernel)


def _fourier(size: int, taps: int) -> Axis:
    """The discrete Fourier transform, with three real products for each complex one."""
    signal, kernel, inverse = [], [], []
    for frequency in range(size // 2 + 1):
        angles = 2 * np.pi * frequency * np.arange(size) / size
        cos, sin = np.cos(angles), np.sin(angles)
        if 2 * frequency % size == 0:
            signal += [cos]
            kernel += [cos]
            inverse += [cos]
        else:
            signal += [cos, sin, cos + sin]
            kernel += [cos, sin, cos - sin]
            inverse += [2 * (cos - sin), 2 * (cos + sin), 2 * sin]
    outputs = np.array(inverse).T[: size - taps + 1] / size
    return Axis(np.array(signal), np.array(kernel)[:, :taps], outputs)


def _winograd(size: int) -> Axis:
    """F(4, 3) of Lavin and Gray (2016): 6 products for 4 outputs, in place of 12."""

    def powers(count: int) -> np.ndarray:
        return np.vstack([np.vander(_POINTS, count, increasing=True), np.eye(count)[-1]])

    tiles, span = math.ceil((size - 2) / _TILE), _TILE + 2
    signal, inverse = np.zeros((span, tiles, tiles * _TILE + 2)), np.zeros((size + 2, span, tiles))
    for tile, start in enumerate(range(0, size - 2, _TILE)):
        signal[:, tile, start : start + span] = np.linalg.inv(powers(span)).T
        inverse[start : start + _TILE, :, tile] = powers(_TILE).T
    signal, inverse = signal[:, :, :size], inverse[: size - 2]
    return Axis(signal.reshape(-1, size), powers(3), inverse.reshape(size - 2, -1))


# Karatsuba's, for two inputs between zeros.
_PAIR = [[1, 1], [0, 1], [1, 0]], [[0, 1, 0], [0, -1, 1], [1, -1, 0]], [[1, 1, 0], [1, 0, 1]]


@functools.cache
def axis(size: int, taps: int, before: int, after: int) -> Axis:
    """For a stride of 1, and so many zeros `before` and `after` the input."""
    if (size, taps, before, after) == (2, 3, 1, 1):
        return Axis(*map(np.array, _PAIR))
    padded = (
        _winograd(before + size + after) if taps == 3 else _fourier(before + size + after, taps)
    )
    return padded._replace(signal=padded.signal[:, before : before + size])


def multiply_adds(axes: Sequence[Axis], channels: int, filters: int, batch: int) -> float:
    """Of `convolve` on one example, as the mean of its forward pass and its two backward ones."""

    def transform(down: np.ndarray, across: np.ndarray) -> int:
        return down.size * across.shape[1] + len(down) * across.size

    signal, kernel, inverse = (transform(*pair) for pair in zip(*axes, strict=True))
    transforms = signal * channels + kernel * channels * filters / batch + inverse * filters
    return len(axes[0].signal) * len(axes[1].signal) * channels * filters + 2 / 3 * transforms


def _transform(down: np.ndarray, across: np.ndarray, x: Tensor) -> Tensor:
    """Multiplies the first axis of `x` by `down` and the second by `across`. Flattens the rest."""
    height, width = down.shape[1], across.shape[1]
    if height * width <= _FEW_POSITIONS or len(down) * len(across) <= _FEW_POSITIONS:
        x = ops.matmul(np.kron(down, across).astype("f4"), ops.reshape(x, (height * width, -1)))
        return ops.reshape(x, (len(down), len(across), -1))
    x = ops.matmul(down.astype("f4"), ops.reshape(x, (height, -1)))
    across = ops.broadcast_to(across.astype("f4"), (len(down), *across.shape))
    return ops.matmul(across, ops.reshape(x, (len(down), width, -1)))


def _transpose(x: Tensor, order: Sequence[int]) -> Tensor:
    """Fused with a reshape, it would divide to find each value, and be ten times slower."""
    return backend.materialized(ops.transpose(x, order))


def _swap_middle(x: Tensor, shape: tuple[int, int, int]) -> Tensor:
    return x if 1 in shape[1:] else ops.transpose(ops.reshape(x, (*shape, -1)), (0, 2, 1, 3))


def convolve(x: Tensor, kernel: Tensor, down: Axis, across: Axis) -> Tensor:
    (channels, filters), tall, wide = kernel.shape[2:], len(down.kernel), len(across.kernel)
    x = _transform(down.signal, across.signal, _transpose(x, (1, 2, 0, 3)))
    x = ops.reshape(_swap_middle(x, (tall, down.tiles, wide)), (tall * wide, -1, channels))
    kernel = _transform(down.kernel, across.kernel, kernel)
    product = ops.matmul(x, ops.reshape(kernel, (tall * wide, channels, filters)))
    y = _transform(down.inverse, across.inverse, _swap_middle(product, (tall, wide, down.tiles)))
    y = ops.reshape(y, (len(down.inverse), len(across.inverse), -1, filters))
    return _transpose(y, (2, 0, 1, 3))
