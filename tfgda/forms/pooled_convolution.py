"""A convolution and the 2×2 max pooling after it, as one step.

Its bias and ReLU come after the pooling, on a quarter of the values. If it goes through patches, it
takes a few images at a time, so that its large maps never leave the processor's cache.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import keras
from keras import ops

from tfgda import backend
from tfgda.forms import convolution, pooling

Tensor = Any

_CACHED_VALUES = 2**18


def commutes(layer: Any) -> bool:
    """Whether the layer's activation may follow the pooling."""
    activations = keras.activations.relu, keras.activations.linear
    return convolution.is_plain(layer) and layer.activation in activations


def _in_chunks(layer: Any, x: Tensor, kernel: Tensor, maps: Any, images: int) -> Tensor:
    filters = maps[-1]
    settings = {"taps": kernel.shape[:2], "strides": layer.strides, "padding": layer.padding}

    def patches(x: Tensor) -> list[Tensor]:
        return [ops.reshape(convolution.patches(x, **settings), (images * maps[1] * maps[2], -1))]

    @ops.custom_gradient
    def run(xs: Tensor, kernel: Tensor) -> tuple[Tensor, object]:
        def forward(_: Any, now: list[Tensor]) -> Any:
            y = ops.reshape(ops.matmul(*patches(*now), kernel), (images, *maps[1:]))
            return [], list(pooling.peaks(pooling.windows(y)))

        _, (peaks, places) = backend.scan(forward, [], [xs])

        def gradient(*args: Tensor) -> tuple[Tensor, Tensor]:
            def backward(sums: list[Tensor], now: list[Tensor]) -> Any:
                x, place, d_peak = now
                d_y = ops.reshape(pooling.spread(d_peak, place), (-1, filters))
                d_x = backend.pull_back(patches, [x], [ops.matmul(d_y, ops.transpose(kernel))])
                return [sums[0] + ops.matmul(ops.transpose(*patches(x)), d_y)], d_x

            sums, d_xs = backend.scan(backward, [ops.zeros_like(kernel)], [xs, places, args[-1]])
            return d_xs[0], sums[0]

        return peaks, gradient

    peaks = run(ops.reshape(x, (-1, images, *x.shape[1:])), ops.reshape(kernel, (-1, filters)))
    return ops.reshape(peaks, (-1, *peaks.shape[2:]))


def _pooled(layer: Any, x: Tensor, kernel: Tensor, y: Tensor) -> Tensor:
    (batch, height, width, _), values = y.shape, math.prod(y.shape[1:])
    share = convolution.share_of_products(x.shape, kernel.shape, layer.strides, layer.padding)
    if share < 1 or height % 2 or width % 2 or (batch or 0) * values <= 2 * _CACHED_VALUES:
        return pooling.max_pool_2x2(y)
    most = max(1, _CACHED_VALUES // values)
    images = max(count for count in range(1, most + 1) if batch % count == 0)
    return _in_chunks(layer, x, kernel, y.shape, images)


class Pairing:
    """Tells by a pooling's input which convolution made it. A compiler drops what goes unread."""

    def __init__(self) -> None:
        self._outputs: dict[int, tuple[Tensor, Callable[[], Tensor]]] = {}

    def convolve(self, layer: Any, inputs: Tensor) -> Tensor:
        """As the layer's `call`."""
        kernel = backend.read_now(layer.kernel)
        bias = backend.read_now(layer.bias) if layer.use_bias else 0
        y = layer.convolution_op(inputs, kernel)
        outputs = layer.activation(y + bias)
        pooled = functools.partial(_pooled, layer, inputs, kernel, y)
        self._outputs[id(outputs)] = outputs, lambda: layer.activation(pooled() + bias)
        return outputs

    def pool(self, inputs: Tensor) -> Tensor:
        known = self._outputs.get(id(inputs))
        return known[1]() if known else pooling.max_pool_2x2(inputs)
