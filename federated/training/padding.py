"""A short batch as a full one whose extra rows have no weight, for the models that allow it.

One compiled program then serves all clients. Other models get a program for each short size.
"""

from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from federated.training import compatibility
from federated.training.batches import Batch
from federated.trees import Tree
from federated.weights import Tensor
from tfgda import keras_internals

# Stock losses that mix the rows of a batch, or reduce over other axes than the last.
_POOLING_LOSSES = ("dice", "tversky", "circle", "ctc")


def _is_stock(thing: Any) -> bool:
    function = getattr(thing, "fn", None) or keras_internals.metric_function(thing)
    return thing.__module__.startswith("keras.") and (function is None or _is_stock(function))


def _is_sum(loss: Any) -> bool:
    return getattr(loss, "reduction", "mean") in ("sum", "none", None)


def is_exact(model: Any, y_pred: Tree, added_losses: Sequence[Tensor]) -> bool:
    """Whether row weights are known to remove the padding from the loss and from the metrics."""
    losses = compatibility.losses_of(model)
    return (
        not added_losses
        and type(model).compute_loss is keras.Model.compute_loss
        and all(map(_is_stock, [*losses, *keras_internals.all_metrics(model)]))
        and len(set(map(_is_sum, losses))) == 1
        and not any(compatibility.loss_name(loss) in _POOLING_LOSSES for loss in losses)
        and all(compatibility.loss_config(loss).get("axis", -1) == -1 for loss in losses)
        and all(
            len(output.shape) > 1 and not keras_internals.has_mask(output)
            for output in keras.tree.flatten(y_pred)
        )
    )


def loss_and_metrics(model: Any, batch: Batch, y_pred: Tree, training: bool) -> Tensor:
    """Returns the loss of the batch's real rows, and adds them to the model's metrics."""
    x, y, weight, mask = batch
    if mask is None:
        loss = ops.sum(keras_internals.loss(model, x, y, y_pred, weight, training))
        keras_internals.track_loss(model, loss, ops.shape(keras.tree.flatten(x)[0])[0])
        model.compute_metrics(x, y, y_pred, weight)
        return loss
    rows = ops.sum(mask)
    masks = keras.tree.map_structure(lambda output: _expand(mask, output), y_pred)
    weights = masks if weight is None else _row_weights(model, weight, masks, y_pred)
    # Keras divides a mean by the padded size of the batch.
    scale = 1.0 if _is_sum(compatibility.losses_of(model)[0]) else mask.shape[0] / rows
    loss_weight = keras.tree.map_structure(lambda own: own * scale, weights)
    loss = ops.sum(keras_internals.loss(model, x, y, y_pred, loss_weight, training))
    keras_internals.track_loss(model, loss, rows)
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
