"""Max pooling as selections. XLA's own gradient on a CPU goes through the windows one by one."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from keras import ops

from tfgda.forms.convolution import margins

Tensor = Any


def is_2x2(size: Sequence[int], strides: Sequence[int], padding: str) -> bool:
    return tuple(size) == tuple(strides) == (2, 2) and padding == "valid"


def max_pool(
    inputs: Tensor, *, size: Sequence[int], strides: Sequence[int], padding: str
) -> Tensor:
    """As in Keras, the first of several equal maxima gets the gradient."""
    if is_2x2(size, strides, padding):
        return max_pool_2x2(inputs)
    zeros = margins(inputs.shape[1:3], size, strides, padding)
    x = ops.pad(inputs, [(0, 0), *zeros, (0, 0)], constant_values=-np.inf)
    for axis in (2, 1):
        taps, stride = size[axis - 1], strides[axis - 1]
        starts = x.shape[axis] - taps + 1
        x, *others = (
            x[(*[slice(None)] * axis, slice(tap, tap + starts, stride))] for tap in range(taps)
        )
        for other in others:
            x = ops.where(other > x, other, x)
    return x


def windows(x: Tensor) -> Tensor:
    """Of 2×2, along the axes 2 and 4."""
    rows, columns = x.shape[1] // 2, x.shape[2] // 2
    return ops.reshape(x[:, : 2 * rows, : 2 * columns], (-1, rows, 2, columns, 2, x.shape[3]))


def peaks(windows: Tensor) -> tuple[Tensor, Tensor]:
    """Each window's maximum, and its place from 0 to 3."""
    a, b, c, d = (windows[:, :, i, :, j] for i in (0, 1) for j in (0, 1))
    peak = ops.maximum(ops.maximum(a, b), ops.maximum(c, d))
    place = ops.where(a == peak, 0, ops.where(b == peak, 1, ops.where(c == peak, 2, 3)))
    return peak, ops.cast(place, "int8")


def spread(values: Tensor, places: Tensor) -> Tensor:
    """Windows of zeros, with a value at each one's place."""
    shape = (-1, places.shape[1], 1, places.shape[2], 1, places.shape[3])
    chosen = ops.reshape(places, shape) == np.arange(4, dtype="int8").reshape(2, 1, 2, 1)
    return ops.where(chosen, ops.reshape(values, shape), ops.zeros((), values.dtype))


def max_pool_2x2(inputs: Tensor) -> Tensor:
    @ops.custom_gradient
    def pool(x: Tensor) -> tuple[Tensor, object]:
        peak, places = peaks(x)
        return peak, lambda *args: spread(args[-1], places)

    return pool(windows(inputs))
