"""One pass of a model over a batch, as a loss of one's own needs it."""

from collections.abc import Callable
from typing import Any

import keras
from keras import ops

from federated import hooks
from federated.training import compatibility, heads
from federated.training.batches import Batch
from federated.training.model import ModelWeights, StatelessModel
from federated.weights import Tensor
from tfgda import keras_internals
from tfgda.errors import InputError

_LEAST_PROBABILITY = 1e-30
_ONE = ((), (1,))

#: Gives a value for each row, or for each position in a row.
RowFunction = Callable[["Forward"], Tensor]


def _leading(factor: Tensor, values: Tensor) -> Tensor:
    """`factor`, which has the first axes of `values`, in a form that multiplies them."""
    factor = ops.cast(factor, values.dtype)
    return factor[(..., *[None] * (len(values.shape) - len(factor.shape)))]


class Forward:
    """What a model gives for a batch. `Step.forward` makes one.

    Attributes:
        outputs: the model's own.
        y: the batch's targets.
    """

    def __init__(
        self,
        model: StatelessModel,
        weights: ModelWeights,
        batch: Batch,
        key: Tensor,
        training: bool,
    ) -> None:
        self._model, self._batch, self.y = model.keras_model, batch, batch.y
        with heads.watching(self._model) as self._calls:
            step = model.step(weights, model.empty_metrics(), batch, key, training)
        self._loss, self.outputs, self._scope = step

    @property
    def features(self) -> Tensor:
        """The input of the head, which is the last layer that trains."""
        if not self._calls:
            raise InputError("This algorithm needs features. End the model with a Dense layer.")
        return ops.cast(self._calls[-1][1], self._loss.dtype)

    def _cross_entropy(self) -> tuple[str, dict[str, Any]]:
        losses = compatibility.losses_of(self._model)
        if len(losses) == 1 and not keras.tree.is_nested(self.outputs):
            name, config = compatibility.loss_name(losses[0]), compatibility.loss_config(losses[0])
            is_multilabel = (
                name.startswith("binary") and tuple(self.outputs.shape)[1:][-1:] not in _ONE
            )
            if "crossentropy" in name and config.get("axis", -1) == -1 and not is_multilabel:
                return name, config
        raise InputError(
            "An algorithm that reads logits, such as FedGMT, FedNTD or FedLC, needs a classifier: "
            "one output, one class for each example, and one of Keras's cross-entropies. Use "
            "another, such as FedProx."
        )

    def _two_classes(self, no: Tensor, yes: Tensor) -> Tensor:
        join = ops.stack if len(self.outputs.shape) == 1 else ops.concatenate
        return join([no, yes], axis=-1)

    @property
    def logits(self) -> Tensor:
        """Of a classifier, with classes on the last axis. A binary one has two."""
        (name, config), z = self._cross_entropy(), ops.cast(self.outputs, self._loss.dtype)
        if config.get("from_logits"):
            return self._two_classes(ops.zeros_like(z), z) if name.startswith("binary") else z
        z = self._two_classes(1 - z, z) if name.startswith("binary") else z
        return ops.log(ops.maximum(z, _LEAST_PROBABILITY))

    def _sparse_labels(self) -> Tensor:
        is_column = len(self.y.shape) == len(self.outputs.shape)
        return ops.cast(self.y[..., 0] if is_column else self.y, "int32")

    @property
    def labels(self) -> Tensor:
        """Of a classifier: the targets, one-hot, in the shape of `logits`."""
        name, dtype = self._cross_entropy()[0], self._loss.dtype
        if name.startswith("sparse"):
            classes = ops.arange(self.outputs.shape[-1], dtype="int32")
            return ops.cast(ops.equal(self._sparse_labels()[..., None], classes), dtype)
        y = ops.reshape(ops.cast(self.y, dtype), ops.shape(self.outputs))
        return self._two_classes(1 - y, y) if name.startswith("binary") else y

    def _counted(self, values: Tensor, axes: int) -> tuple[Tensor, Tensor]:
        """For each of `values`: 1 unless a mask of up to so many `axes` hides it; its weight."""
        masks, weight = [self._batch.mask], self._batch.sample_weight
        if not keras.tree.is_nested(self.outputs):
            masks.append(keras_internals.mask_of(self.outputs))
            for config in map(compatibility.loss_config, compatibility.losses_of(self._model)):
                if config.get("ignore_class") is not None:
                    masks.append(ops.not_equal(self._sparse_labels(), config["ignore_class"]))
        shown = weights = ops.ones_like(values)
        for mask in (one for one in masks if one is not None and len(one.shape) <= axes):
            shown = shown * _leading(mask, values)
        if ops.is_tensor(weight):
            weight = weight[..., 0] if tuple(weight.shape)[1:][-1:] == (1,) else weight
            weights = weights * _leading(weight, values) if len(weight.shape) <= axes else weights
        return shown, shown * weights

    def _rows(self, name: str, function: RowFunction) -> Tensor:
        values = function(self)
        if not getattr(values, "shape", ()):
            raise InputError(
                f"The {name} must return a value for each row of the batch, such as float32[32]; "
                f"got {hooks.describe(values)}. Leave the mean out: it has to skip padded rows."
            )
        return ops.cast(values, self._loss.dtype)

    def _mean(self, name: str, function: RowFunction) -> Tensor:
        """As Keras reduces a loss."""
        values = self._rows(name, function)
        shown, weights = self._counted(values, len(values.shape))
        return ops.divide_no_nan(ops.sum(ops.where(shown > 0, values, 0) * weights), ops.sum(shown))

    def _objective(self, loss: RowFunction | None, penalty: RowFunction | None) -> Tensor:
        total = self._loss
        if loss:
            with self._scope:
                regularizers = [ops.cast(ops.sum(one), total.dtype) for one in self._model.losses]
            total = sum(regularizers, self._mean("loss", loss))
        return total + self._mean("penalty", penalty) if penalty else total

    def _sum(self, function: RowFunction) -> Tensor:
        """Over all axes but the last, or over the rows of a vector."""
        values = self._rows("function that is summed", function)
        axes = max(1, len(values.shape) - 1)
        counts = self._counted(values, axes)[1] != 0
        return ops.sum(ops.where(counts, values, 0), axis=tuple(range(axes)))
