"""A compiled Keras model as pure functions of its weights."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import federated_language as fl
import keras
import numpy as np
from keras import ops

from federated import batches, compatibility, runtime, trees
from federated.batches import Batch
from federated.clients import examples
from federated.clients.examples import Examples
from federated.runtime import values
from federated.weights import Tensor, Weights
from tfgda import keras_internals
from tfgda.errors import InputError


class ModelWeights(NamedTuple):
    trainable: Weights
    statistics: Weights  # what a forward pass updates, such as batch normalization's averages
    frozen: Weights  # all else; it never travels


class StatelessModel:
    """Args:
    model: a compiled model. It is built if it is not yet.
    form: examples with the shapes and dtypes of the data.
    batch_size: for the estimate of memory.
    augmentation: a layer that training batches pass through first.
    """

    def __init__(self, model: Any, form: Examples, batch_size: int, augmentation: Any) -> None:
        compatibility.check_model(model)
        self.keras_model, self._augmentation = model, augmentation
        self._loss_is_a_mean = compatibility.loss_is_a_mean(model)
        zeros = examples.concatenate([], form, batch_size)
        try:
            if augmentation is not None:
                zeros = zeros._replace(x=augmentation(zeros.x, training=False))
            keras_internals.build(model, tuple(zeros))
            self._survey(examples.concatenate([], form, batch_size))
        except (ValueError, TypeError, RuntimeError) as error:
            raise InputError(
                f"The model cannot train on rows of shapes {examples.row_shapes(form)}. Check its "
                f"input, its outputs and its loss. Keras said: {compatibility.first_line(error)}"
            ) from error
        if not model.trainable_weights:
            raise InputError("The model has no trainable weights. Unfreeze a layer.")
        if augmentation is not None and augmentation.weights:
            raise InputError("The augmentation has weights. Make it a part of the model instead.")

    def _survey(self, zeros: Examples) -> None:
        """Traces a training step, to see which weights it updates and what memory it needs."""
        model = self.keras_model
        weights = {id(weight) for weight in model.weights}
        extra = [] if self._augmentation is None else self._augmentation.variables
        self._seeds = [v for v in model.variables + extra if id(v) not in weights]
        self._metrics = model.metrics_variables
        others = model.non_trainable_weights
        self._variables = ModelWeights(
            Weights(model.trainable_weights), Weights(others), Weights([])
        )
        mask = np.ones(examples.count(zeros), "float32")
        leaves, structure = trees.flatten((self._variables, Batch(*zeros, mask)))
        updated: list[bool] = []

        def trace(*tensors: Tensor) -> list[Tensor]:
            before, batch = structure.unflatten(tensors)
            loss, (after, _) = self.run(before, self.empty_metrics(), batch, ops.array(0, "int32"))
            updated[:] = before.statistics.map(lambda old, new: old is not new, after).tensors
            return [loss]

        forward_bytes = runtime.backend.traced_bytes(trace, list(map(values.type_of, leaves)))
        # The backward pass and the patches of convolutions; optimizer, algorithm and reports.
        self.bytes_per_client = 4 * forward_bytes + 12 * values.size_in_bytes(
            values.type_of(self._variables.trainable)
        )
        self._variables = self._variables._replace(
            statistics=Weights(v for v, moves in zip(others, updated, strict=True) if moves),
            frozen=Weights(v for v, moves in zip(others, updated, strict=True) if not moves),
        )

    @property
    def weights_type(self) -> ModelWeights:
        return trees.map_leaves(values.type_of, self._variables)

    @property
    def metrics_type(self) -> tuple[fl.Type, ...]:
        return tuple(map(values.type_of, self._metrics))

    def check_labels(self, sets: Mapping[str, Examples]) -> None:
        compatibility.check_labels(self.keras_model, self._output_shapes, sets)

    def read(self) -> ModelWeights:
        """The Keras model's weights as they are now."""
        return self.from_list(self.keras_model.get_weights())

    def write(self, weights: ModelWeights) -> None:
        for variable, value in zip(*map(trees.leaves, (self._variables, weights)), strict=True):
            # A copy: on JAX, Keras's `fit` and `evaluate` destroy the arrays that a model holds.
            variable.assign(ops.copy(value))

    def to_list(self, weights: ModelWeights) -> list[np.ndarray]:
        """In the order of `model.get_weights()`."""
        by_id = dict(
            zip(map(id, trees.leaves(self._variables)), trees.leaves(weights), strict=True)
        )
        return [np.array(by_id[id(variable)]) for variable in self.keras_model.weights]

    def from_list(self, arrays: Sequence[np.ndarray]) -> ModelWeights:
        variables = self.keras_model.weights
        expected, given = [tuple(v.shape) for v in variables], [np.shape(a) for a in arrays]
        if given != expected:
            raise InputError(f"Expected weights of shapes {expected}, got {given}.")
        by_id = dict(zip(map(id, variables), arrays, strict=True))
        return trees.map_leaves(
            lambda v: runtime.backend.to_device(np.array(by_id[id(v)], v.dtype)), self._variables
        )

    def trainable_changed(self) -> bool:
        """Whether layers were frozen or unfrozen since this was made."""
        now = self.keras_model.trainable_weights
        return list(map(id, now)) != list(map(id, self._variables.trainable.tensors))

    def empty_metrics(self) -> tuple[Tensor, ...]:
        """The state of the metrics before any batch. The states of several clients add up."""
        return tuple(ops.zeros(variable.shape, variable.dtype) for variable in self._metrics)

    def metric_results(self, metrics: Sequence[Tensor]) -> dict[str, Tensor]:
        with keras.StatelessScope(list(zip(self._metrics, metrics, strict=True))):
            results = self.keras_model.get_metrics_result()
            return {name: ops.convert_to_tensor(value) for name, value in results.items()}

    def run(
        self, weights: ModelWeights, metrics: Sequence[Tensor], batch: Batch, key: Tensor | None
    ) -> tuple[Tensor, tuple[Weights, tuple[Tensor, ...]]]:
        """The batch's loss, and the statistics and metrics after it. With a `key`, it trains."""
        model, training = self.keras_model, key is not None
        state = list(zip(*map(trees.leaves, (self._variables, weights)), strict=True))
        state += zip(self._metrics, metrics, strict=True)
        for index, seed in enumerate(self._seeds if training else ()):
            state.append((seed, batches.mix(key, ops.array([2 * index, 2 * index + 1], "int32"))))
        with keras.StatelessScope(state, collect_losses=True) as scope, runtime.fast_layers(model):
            x = batch.x
            if training and self._augmentation is not None:
                x = self._augmentation(x, training=True)
            y_pred = runtime.backend.with_control_flow(keras_internals.forward)(model, x, training)
            self._output_shapes = [tuple(output.shape) for output in keras.tree.flatten(y_pred)]
            rows = ops.sum(batch.mask)
            weight = batch.mask
            if batch.sample_weight is not None:
                weight = _expand(weight, batch.sample_weight.ndim) * batch.sample_weight
            # Keras divides by the padded size of the batch.
            scale = batch.mask.shape[0] / ops.maximum(rows, 1) if self._loss_is_a_mean else 1.0
            loss_weight = _for_outputs(weight * scale, y_pred)
            loss = ops.sum(keras_internals.loss(model, x, batch.y, y_pred, loss_weight, training))
            keras_internals.update_metrics(
                model,
                batch.y,
                y_pred,
                loss=loss,
                rows=rows,
                mask=_for_outputs(batch.mask, y_pred),
                sample_weight=_for_outputs(weight, y_pred),
            )
        statistics = self._variables.statistics.map(scope.get_current_value)
        return loss, (statistics, tuple(map(scope.get_current_value, self._metrics)))


def _expand(weight: Tensor, rank: int) -> Tensor:
    return ops.reshape(weight, (*weight.shape, *[1] * (rank - len(weight.shape))))


def _for_outputs(weight: Tensor, y_pred: Any) -> Any:
    """Row weights that broadcast over each output's loss, which may have an axis for time."""
    return keras.tree.map_structure(lambda output: _expand(weight, len(output.shape) - 1), y_pred)
