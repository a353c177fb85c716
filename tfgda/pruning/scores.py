"""How much each weight matters, by the criteria that need a gradient."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
from keras import layers, ops

from tfgda import backend, keras_internals
from tfgda.swapping import swapped

Tensors = Sequence[Any]


def _tensors(values: Any) -> Any:
    return keras.tree.map_structure(lambda one: ops.convert_to_tensor(np.asarray(one)), values)


def _loss_at(model: keras.Model, kernels: Tensors, batch: Tensors) -> Callable[[Tensors], Any]:
    x, y, weight = keras.utils.unpack_x_y_sample_weight(tuple(batch))
    keras_internals.build(model, (x, y, weight))
    x, y, weight = (None if part is None else _tensors(part) for part in (x, y, weight))

    def loss(values: Tensors) -> Any:
        with keras.StatelessScope(list(zip(kernels, values, strict=True)), collect_losses=True):
            y_pred = keras_internals.forward(model, x, True)
            return ops.sum(keras_internals.loss(model, x, y, y_pred, weight, True))

    return loss


def _times_weights(slopes: Tensors, weights: Tensors) -> list[np.ndarray]:
    pairs = zip(slopes, weights, strict=True)
    return [np.asarray(0 * w if slope is None else slope * w) for slope, w in pairs]


def snip(model: keras.Model, kernels: Tensors, batch: Tensors) -> list[np.ndarray]:
    """|w·∂L/∂w| (Lee, Ajanthan and Torr, 2019)."""
    weights = _tensors(list(kernels))
    return list(
        map(
            abs, _times_weights(backend.gradient(_loss_at(model, kernels, batch), weights), weights)
        )
    )


def grasp(model: keras.Model, kernels: Tensors, batch: Tensors) -> list[np.ndarray]:
    """w·(Hg): what removing a weight takes from ‖g‖²/2 (Wang, Zhang and Grosse, 2020)."""
    loss, weights = _loss_at(model, kernels, batch), _tensors(list(kernels))

    def flow(values: Tensors) -> Any:
        slopes = (slope for slope in backend.gradient(loss, values) if slope is not None)
        return sum(ops.sum(ops.square(slope)) for slope in slopes) / 2

    return _times_weights(backend.gradient(flow, weights), weights)


def synflow(model: keras.Model, found: Sequence[Any], masks: Sequence[np.ndarray]) -> list[Any]:
    """Each weight's share of the sum, over all paths, of their magnitudes (Tanaka et al., 2020)."""
    kernels = [layer.kernel for layer in found]
    weights = _tensors([abs(k.numpy()) * mask for k, mask in zip(kernels, masks, strict=True)])
    magnitudes = [(v, ops.abs(v)) for v in model.trainable_weights]
    x = [ops.ones((1, *(size or 32 for size in one.shape[1:])), one.dtype) for one in model.inputs]
    called = list[Any]()

    def linear(layer: Any, plain: Any) -> Any:
        def call(inputs: Any, *args: Any, **kwargs: Any) -> Any:
            # Ones at the first kernel, whatever preprocessing would make of them.
            inputs = ops.abs(inputs) if called else ops.ones_like(inputs)
            called.append(layer)
            with swapped(layer, "activation", None):
                return plain(inputs, *args, **kwargs)

        return call

    def total(values: Tensors) -> Any:
        called.clear()
        with keras.StatelessScope([*magnitudes, *zip(kernels, values, strict=True)]):
            inputs = keras.tree.pack_sequence_as(model.input, x) if x[1:] else x[0]
            return sum(map(ops.sum, keras.tree.flatten(model(inputs, training=False))))

    with contextlib.ExitStack() as undo:
        for layer in found:
            undo.enter_context(swapped(layer, "call", linear(layer, layer.call)))
        for layer in keras_internals.all_layers(model):
            # A softmax's outputs add up to a constant, and others saturate.
            if isinstance(layer, layers.Activation | layers.Softmax | layers.ReLU):
                undo.enter_context(swapped(layer, "call", lambda inputs, **_: inputs))
        return list(map(abs, _times_weights(backend.gradient(total, weights), weights)))
