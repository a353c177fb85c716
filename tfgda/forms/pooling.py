"""Max pooling as selections. XLA's own gradient on a CPU goes through the windows one by one."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from keras import ops

from tfgda.forms.convolution import margins

Tensor = Any


def max_pool(
    inputs: Tensor, *, size: Sequence[int], strides: Sequence[int], padding: str
) -> Tensor:
    """As in Keras, the first of several equal maxima gets the gradient."""
    if tuple(size) == tuple(strides) == (2, 2) and padding == "valid":
        return _max_pool_2x2(inputs)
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


def _max_pool_2x2(inputs: Tensor) -> Tensor:
    height, width, channels = inputs.shape[1:]
    rows, columns = height // 2, width // 2
    windows = (-1, rows, 2, columns, 2, channels)
    spread = (-1, rows, 1, columns, 1, channels)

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
