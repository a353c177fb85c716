"""A compiled Keras model as pure functions of its weights."""

import contextlib
import operator
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import federated_language as fl
import keras
import numpy as np
from keras import ops

from federated import runtime, trees
from federated.population import examples
from federated.population.examples import Examples
from federated.population.population import ClientData
from federated.runtime import type_trees
from federated.training import (
    batches,
    compatibility,
    false_labels,
    frozen_part,
    heads,
    padding,
    precision,
)
from federated.training.batches import Batch
from federated.training.randomness import Seeds, hashed_dropout
from federated.trees import Tree
from federated.weights import Tensor, Weights
from tfgda import host, keras_internals
from tfgda.backend import traced_bytes
from tfgda.errors import InputError, first_line
from tfgda.forms import choosing
from tfgda.swapping import swapped


class ModelWeights(NamedTuple):
    trainable: Weights
    statistics: Weights  # what a forward pass updates, such as batch normalization's averages
    frozen: Weights  # all else; it never travels


class _Survey(NamedTuple):
    updated: list[bool]  # for each weight that does not train
    pads: bool
    has_masks: bool
    outputs: fl.Type
    forward_bytes: int
    suits_xla: bool
    has_own_seeds: bool  # generators that are none of the model's variables


class StatelessModel:
    """The model's step, with its variables passed in and out.

    Args:
        model: a compiled model. It is built if it is not yet.
        form: examples with the shapes and dtypes of the data.
        batch_size: for the estimate of memory.
        augmentation: a layer that training batches pass through first.

    Attributes:
        variables: the model's own, by kind.
        outputs: a `KerasTensor` for each of the model's.
        has_masks: whether any of those carries a mask.
        pads: whether a short batch may be padded to the full size. `padding_trial` has to agree.
        last_frozen: the operations whose results `Featured` inputs bring along.
        suits_xla: whether that beats TensorFlow's own CPU kernels on its convolutions.
        bytes_per_client: an estimate of the memory that a client at work needs.
    """

    def __init__(self, model: Any, form: Examples, batch_size: int, augmentation: Any) -> None:
        compatibility.check_model(model)
        self.keras_model, self.augmentation = model, augmentation
        self.precision: str | None = None
        self._lowered: list[Any] = []  # wholly in bfloat16
        self._rounded: list[Any] = []  # only in their large products
        self.last_frozen: list[Any] = []
        zeros = examples.concatenate([], form, batch_size)
        self._batch_type = trees.map_leaves(type_trees.type_of, Batch(*zeros, None))
        try:
            x = zeros.x if augmentation is None else augmentation(zeros.x, training=False)
            self._build((x, *zeros[1:]))
            self._survey()
        except InputError:
            raise
        except (ValueError, TypeError, RuntimeError) as error:
            raise InputError(
                f"The model cannot train on rows of shapes {examples.row_shapes(form)}. Check its "
                f"input, its outputs and its loss. Keras said: {first_line(error)}"
            ) from error
        if not model.trainable_weights:
            raise InputError("The model has no trainable weights. Unfreeze a layer.")
        if augmentation is not None and augmentation.weights:
            raise InputError("The augmentation has weights. Make it a part of the model instead.")
        self._constraints = [variable.constraint for variable in model.trainable_weights]

    def _build(self, batch: tuple[Tree, ...]) -> None:
        """Keras would trace a model that is built already, only for the shapes of its outputs."""
        model, x = self.keras_model, trees.map_leaves(type_trees.type_of, batch[0])

        def outputs(*_: Any, **__: Any) -> Tree:
            return trees.map_leaves(lambda t: ops.zeros(t.shape, t.dtype.name), known)

        def find() -> fl.Type:
            return type_trees.type_of(keras_internals.output_spec(model, batch[0]))

        is_built = all(layer.built for layer in keras_internals.all_layers(model))
        with contextlib.ExitStack() as undo:
            if is_built and (found := runtime.remembered(find, model, x, or_none=True)):
                known = type_trees.as_tree(found)
                undo.enter_context(swapped(model, "call", outputs))
            keras_internals.build(model, batch)

    def lower_to(self, lower: str | None, lowering: str) -> None:
        """Trains in "bfloat16" from now on, with float32 weights, where that is faster."""
        self.precision, layers = lower, precision.lowered_layers(self.keras_model, lower)
        if runtime.backend.accelerator() or lowering in ("vmap", "eager"):
            self._lowered = layers
        elif lowering != "graph" and host.has_bfloat16():
            self._rounded = layers
        elif layers:
            warnings.warn(
                "bfloat16 would slow this model on this processor, so it trains in float32.",
                stacklevel=5,
            )

    def _trace(self, function: Callable[[ModelWeights, Batch], Tree]) -> int:
        """Runs `function` on placeholders, and returns the bytes of its tensors."""
        leaves, structure = trees.flatten((self.variables, self._batch_type))
        return traced_bytes(
            lambda *tensors: trees.leaves(function(*structure.unflatten(tensors))),
            [(one.shape, one.dtype) for one in map(type_trees.type_of, leaves)],
        )

    def find_head(self) -> Any:
        """None if the model's trainable weights are in no layer."""
        with heads.watching(self.keras_model) as calls:
            self._trace(lambda weights, batch: self.predict(weights, batch.x))
        return calls[-1][0] if calls else None

    def _survey(self) -> None:
        """Finds which weights a training step updates, and what memory it needs."""
        model = self.keras_model
        weights = {id(weight) for weight in model.weights}
        extra = [] if self.augmentation is None else self.augmentation.variables
        self._seeds = Seeds(v for v in model.variables + extra if id(v) not in weights)
        self._metrics = model.metrics_variables
        others = model.non_trainable_weights
        self.variables = ModelWeights(
            Weights(model.trainable_weights), Weights(others), Weights([])
        )
        found = runtime.remembered(self._trace_step, self, keep=lambda one: not one.has_own_seeds)
        survey = _Survey(*found)
        self.pads, self.has_masks, self.suits_xla = survey.pads, survey.has_masks, survey.suits_xla
        self.outputs = trees.map_leaves(
            lambda one: keras.KerasTensor(one.shape), type_trees.as_tree(survey.outputs)
        )
        # The backward pass and the patches of convolutions; optimizer, algorithm and reports.
        self.bytes_per_client = 4 * survey.forward_bytes + 12 * type_trees.size_in_bytes(
            type_trees.type_of(self.variables.trainable)
        )
        pairs = list(zip(others, survey.updated, strict=True))
        self.variables = self.variables._replace(
            statistics=Weights(variable for variable, moves in pairs if moves),
            frozen=Weights(variable for variable, moves in pairs if not moves),
        )

    def _trace_step(self) -> _Survey:
        model, found, strangers = self.keras_model, list[Any](), list[Any]()

        def trace(before: ModelWeights, batch: Batch) -> Tensor:
            key = ops.array(0, "int32")
            loss, y_pred, scope = self.step(before, self.empty_metrics(), batch, key)
            strangers[:] = scope.strangers
            after = map(scope.get_current_value, model.non_trainable_weights)
            masks = map(keras_internals.mask_of, keras.tree.flatten(y_pred))
            found[:] = (
                list(map(operator.is_not, before.statistics.tensors, after)),
                padding.suits_losses(model, y_pred, scope.losses),
                any(mask is not None for mask in masks),
                type_trees.type_of(y_pred),
            )
            return loss

        with choosing.weighing(model) as costs:
            forward_bytes = self._trace(trace)
        for variable in (one for one in strangers if not keras_internals.is_seed(one)):
            raise InputError(
                f"A training step changes the variable {variable.path}, which is none of the "
                "model's, so clients would lose that change. Make it a weight of a layer."
            )
        self._seeds.add(strangers)
        return _Survey._make([*found, forward_bytes, choosing.suits_xla(costs), bool(strangers)])

    @property
    def weights_type(self) -> ModelWeights:
        return trees.map_leaves(type_trees.type_of, self.variables)

    @property
    def fixed_batch_size(self) -> bool:
        return any(one.shape[0] for one in getattr(self.keras_model, "inputs", None) or ())

    @property
    def metrics_type(self) -> tuple[fl.Type, ...]:
        return tuple(map(type_trees.type_of, self._metrics))

    def relabelled(self, y: Any, mapping: Callable[[int], np.ndarray]) -> np.ndarray:
        """`mapping` takes the number of classes, and gives what each of them becomes."""
        return false_labels.relabelled(self.keras_model, self.outputs, y, mapping)

    def check_metrics(self, sample: Examples) -> None:
        """Clients' metrics are added up, so a batch counted twice must double a user's own."""
        metrics = keras_internals.all_metrics(self.keras_model)
        own = [metric for metric in metrics if not metric.__module__.startswith("keras.")]
        if not own:
            return
        batch = trees.map_leaves(runtime.backend.to_device, Batch(*sample, None))
        key = ops.array(0, "int32")
        once = self.run(self.read(), self.empty_metrics(), batch, key, training=False)[1][1]
        twice = self.run(self.read(), once, batch, key, training=False)[1][1]
        for variable, single, double in zip(self._metrics, once, twice, strict=True):
            if not np.allclose(2 * np.asarray(single), double, rtol=1e-3, equal_nan=True):
                raise InputError(
                    f"The metric variable {variable.path} is no sum over examples, so it cannot be "
                    "added up over clients. Keep sums in the metric, and derive its result."
                )

    def read(self) -> ModelWeights:
        """The Keras model's weights as they are now."""
        return trees.map_leaves(lambda v: runtime.backend.lend(v.value), self.variables)

    def write(self, weights: ModelWeights) -> None:
        for variable, value in zip(*map(trees.leaves, (self.variables, weights)), strict=True):
            variable.assign(runtime.backend.lend(value))

    def holds(self, weights: ModelWeights) -> bool:
        """Whether the Keras model has these."""
        pairs = zip(*map(trees.leaves, (self.variables, weights)), strict=True)
        return all(np.array_equal(variable.numpy(), value) for variable, value in pairs)

    def to_list(self, weights: ModelWeights) -> list[np.ndarray]:
        """In the order of `model.get_weights()`."""
        by_id = dict(zip(map(id, trees.leaves(self.variables)), trees.leaves(weights), strict=True))
        return [np.array(by_id[id(variable)]) for variable in self.keras_model.weights]

    def from_list(self, arrays: Sequence[np.ndarray]) -> ModelWeights:
        variables = self.keras_model.weights
        expected, given = [tuple(v.shape) for v in variables], [np.shape(a) for a in arrays]
        if given != expected:
            raise InputError(f"Expected weights of shapes {expected}, got {given}.")
        by_id = dict(zip(map(id, variables), arrays, strict=True))
        return trees.map_leaves(
            lambda v: runtime.backend.to_device(np.array(by_id[id(v)], v.dtype)), self.variables
        )

    def trainable_changed(self) -> bool:
        """Whether layers were frozen, unfrozen or pruned since this was made."""
        now = [
            (id(variable), variable.constraint) for variable in self.keras_model.trainable_weights
        ]
        return now != list(
            zip(map(id, self.variables.trainable.tensors), self._constraints, strict=True)
        )

    def empty_metrics(self) -> tuple[Tensor, ...]:
        """The state of the metrics before any batch. The states of several clients add up."""
        return tuple(ops.zeros(variable.shape, variable.dtype) for variable in self._metrics)

    def metric_results(self, metrics: Sequence[Tensor]) -> dict[str, Tensor]:
        with keras.StatelessScope(list(zip(self._metrics, metrics, strict=True))):
            results = self.keras_model.get_metrics_result()
            return {name: ops.convert_to_tensor(value) for name, value in results.items()}

    def run(
        self,
        weights: ModelWeights,
        metrics: Sequence[Tensor],
        batch: Batch,
        key: Tensor,
        training: bool = True,
    ) -> tuple[Tensor, tuple[Weights, tuple[Tensor, ...]]]:
        """The batch's loss, and the statistics and metrics after it."""
        loss, _, scope = self.step(weights, metrics, batch, key, training)
        return loss, self.state_in(scope)

    def score(
        self, weights: ModelWeights, data: ClientData, batch_size: int, short: Tensor, key: Tensor
    ) -> tuple[Tensor, ...]:
        """The metrics' state after all of `data`. `key` is for a model that samples even then."""

        def step(metrics: tuple[Tensor, ...], batch: Batch, index: Tensor) -> tuple[Tensor, ...]:
            return self.run(weights, metrics, batch, batches.mix(key, index), training=False)[1][1]

        unpadded = None if self.pads else short
        return batches.fold_in_order(step, self.empty_metrics(), data, batch_size, unpadded)

    def state_in(self, scope: keras.StatelessScope) -> tuple[Weights, tuple[Tensor, ...]]:
        statistics = self.variables.statistics.map(scope.get_current_value)
        return statistics, tuple(map(scope.get_current_value, self._metrics))

    @contextlib.contextmanager
    def _scope(
        self, weights: ModelWeights, metrics: Sequence[Tensor], key: Tensor, training: bool = False
    ) -> Iterator[Any]:
        state = list(zip(*map(trees.leaves, (self.variables, weights)), strict=True))
        state += [*zip(self._metrics, metrics, strict=True), *self._seeds.states(key)]
        with (
            keras_internals.WatchfulScope(state) as scope,
            keras_internals.with_global_generator(self._seeds.unseeded),
            runtime.fast_layers(self.keras_model, self._rounded if training else ()),
            hashed_dropout(self.keras_model),
        ):
            yield scope

    def _forward(self, x: Tree, training: bool) -> Tree:
        forward = runtime.backend.with_control_flow(keras_internals.forward)
        with precision.in_bfloat16(self._lowered if training else ()):
            return forward(self.keras_model, x, training)

    def _inputs_of(self, featured: frozen_part.Featured) -> Tree:
        if featured.x is not None:
            return featured.x
        rows = ops.shape(trees.leaves(featured)[0])[0]
        return trees.map_leaves(
            lambda type_: ops.zeros((rows, *type_.shape[1:]), type_.dtype.name), self._batch_type.x
        )

    def predict(self, weights: ModelWeights, x: Tree) -> Tree:
        with self._scope(weights, self.empty_metrics(), ops.array(0, "int32")):
            return self._forward(x, training=False)

    def step(
        self,
        weights: ModelWeights,
        metrics: Sequence[Tensor],
        batch: Batch,
        key: Tensor,
        training: bool = True,
    ) -> tuple[Tensor, Tree, Any]:
        """The loss, the outputs, and the scope that holds the variables' new values."""
        model = self.keras_model
        given = contextlib.ExitStack()
        with self._scope(weights, metrics, key, training) as scope, given:
            if isinstance(batch.x, frozen_part.Featured):
                given.enter_context(frozen_part.giving(self.last_frozen, batch.x.features))
                batch = batch._replace(x=self._inputs_of(batch.x))
            if training and self.augmentation is not None:
                batch = batch._replace(x=self.augmentation(batch.x, training=True))
            with padding.statistics_of_real_rows(model, batch.mask):
                y_pred = self._forward(batch.x, training)
            with compatibility.tolerating_hidden_labels(model):
                return padding.loss_and_metrics(model, batch, y_pred, training), y_pred, scope
