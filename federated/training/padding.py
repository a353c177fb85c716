"""A short batch as a full one whose extra rows count for nothing, for models shown to allow it.

One compiled program then serves all clients. Other models take their short batches as they are.
"""

import contextlib
import functools
from collections.abc import Iterator, Sequence
from typing import Any

import keras
from keras import ops

from federated.training import compatibility
from federated.training.batches import Batch
from federated.trees import Tree
from federated.weights import Tensor
from tfgda import keras_internals
from tfgda.layers import FeatureNormalization
from tfgda.swapping import swapped
from tfgda.transfer.metrics import OnProbabilities

# Each takes one position's labels and outputs at a time. No trial could show that, because what
# a loss does may depend on which labels a batch happens to have.
_LOSSES_BY_ROW = (
    *("meansquarederror", "meanabsoluteerror", "meanabsolutepercentageerror", "huber", "logcosh"),
    *("meansquaredlogarithmicerror", "hinge", "squaredhinge", "categoricalhinge", "poisson"),
    *("kldivergence", "cosinesimilarity", "binarycrossentropy", "binaryfocalcrossentropy"),
    *("categoricalcrossentropy", "categoricalfocalcrossentropy", "sparsecategoricalcrossentropy"),
)


def _is_stock(thing: Any) -> bool:
    if isinstance(thing, OnProbabilities):
        return _is_stock(thing.metric)
    function = getattr(thing, "fn", None) or keras_internals.metric_function(thing)
    return thing.__module__.startswith("keras.") and (function is None or _is_stock(function))


def is_by_row(loss: Any) -> bool:
    return (
        _is_stock(loss)
        and compatibility.loss_name(loss) in _LOSSES_BY_ROW
        and compatibility.loss_config(loss).get("axis", -1) == -1
    )


def suits_losses(model: Any, y_pred: Tree, added_losses: Sequence[Tensor]) -> bool:
    """Whether a mask is known to remove rows from the loss. The rest is left to `padding_trial`."""
    return (
        not added_losses
        and type(model).compute_loss is keras.Model.compute_loss
        and all(map(_is_stock, keras_internals.all_metrics(model)))
        and all(map(is_by_row, compatibility.losses_of(model)))
        and all(map(_takes_mask, keras.tree.flatten(y_pred)))
    )


def _takes_mask(output: Tensor) -> bool:
    own = keras_internals.mask_of(output)
    return len(output.shape) > 1 and (own is None or own.shape == output.shape[:-1])


def _moments(rows: Tensor, axes: Sequence[int], x: Tensor, mask: Any = None) -> tuple[Any, Any]:
    """The mean and variance over the real `rows`, and within any `mask` of the layer's own."""
    weights = ops.cast(ops.reshape(rows, (-1, *[1] * (len(x.shape) - 1))), x.dtype)
    if mask is not None:
        weights = weights * ops.cast(mask[..., None], x.dtype)
    count = ops.maximum(ops.sum(ops.broadcast_to(weights, x.shape), axes, keepdims=True), 1)
    mean = ops.sum(weights * x, axes, keepdims=True) / count
    variance = ops.sum(weights * ops.square(x - mean), axes, keepdims=True) / count
    return ops.squeeze(mean, axes), ops.squeeze(variance, axes)


@contextlib.contextmanager
def statistics_of_real_rows(model: Any, rows: Tensor | None) -> Iterator[None]:
    """Within it, layers that normalize over a batch leave out its padding."""
    if rows is None:
        yield
        return

    def of_features(features: Tensor) -> tuple[Tensor, ...]:
        return *_moments(rows, [0], features), ops.cast(ops.sum(rows), features.dtype)

    with contextlib.ExitStack() as undo:
        for layer in keras_internals.all_layers(model):
            if isinstance(layer, keras.layers.BatchNormalization) and layer.built:
                moments = functools.partial(_moments, rows)
                undo.enter_context(keras_internals.with_moments(layer, moments))
            elif isinstance(layer, FeatureNormalization):
                undo.enter_context(swapped(layer, "_moments", of_features))
        yield


def loss_and_metrics(model: Any, batch: Batch, y_pred: Tree, training: bool) -> Tensor:
    """Returns the loss of the batch's real rows, and adds them to the model's metrics."""
    x, y, weight, mask = batch
    if mask is None:
        loss = ops.sum(keras_internals.loss(model, x, y, y_pred, weight, training))
        keras_internals.track_loss(model, loss, ops.shape(keras.tree.flatten(x)[0])[0])
        model.compute_metrics(x, y, y_pred, weight)
        return loss
    rows = ops.sum(mask)
    # As masks, which Keras joins with those of `ignore_class` and minds in every reduction.
    with contextlib.ExitStack() as undo:
        for output in keras.tree.flatten(y_pred):
            real = ops.broadcast_to(_expand(mask, output) > 0, output.shape[:-1])
            undo.enter_context(keras_internals.with_mask(output, real))
        undo.enter_context(keras_internals.tracking_outputs_by(model, rows))
        loss = ops.sum(keras_internals.loss(model, x, y, y_pred, weight, training))
    keras_internals.track_loss(model, loss, rows)
    masks = keras.tree.map_structure(lambda output: _expand(mask, output), y_pred)
    weights = masks if weight is None else _row_weights(model, weight, masks, y_pred)
    keras_internals.update_metrics(model, y, y_pred, masks, weights)
    return loss


def _expand(weight: Tensor, output: Tensor) -> Tensor:
    """Row weights that broadcast over the output's loss, which may have an axis for time."""
    return ops.reshape(weight, (*weight.shape, *[1] * (len(output.shape) - 1 - len(weight.shape))))


def _row_weights(model: Any, weight: Tree, masks: Tree, y_pred: Tree) -> Tree:
    """For each output, its sample weights with zeros at the padding."""
    outputs, given = keras.tree.flatten(y_pred), compatibility.by_output(model, y_pred, weight)
    given = given * len(outputs) if len(given) == 1 else given
    weights = [
        mask if own is None else _expand(own, output) * _expand(mask, ops.expand_dims(own, -1))
        for own, mask, output in zip(given, keras.tree.flatten(masks), outputs, strict=True)
    ]
    return keras.tree.pack_sequence_as(y_pred, weights)
