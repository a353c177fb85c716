"""Computes the features of a model's `FrozenPart`, once for each row."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from federated import runtime, trees
from federated.population import examples
from federated.population.examples import Examples
from federated.run import Run
from federated.runtime import type_trees
from federated.training import frozen_part
from federated.training.frozen_part import Featured
from federated.training.model import ModelWeights, StatelessModel
from federated.training.trainer import Trainer
from federated.trees import Tree
from federated.weights import Tensor, Weights


def _features(model: StatelessModel, weights: ModelWeights, x: Tree) -> tuple[Tree, ...]:
    with frozen_part.recording(model.last_frozen) as results:
        model.predict(weights, x)
    return tuple(results)


class Features:
    """Call it with examples, to get them with `Featured` inputs.

    Args:
        model: whose `last_frozen` operations give them.
        form: examples with the shapes and dtypes of the data.
        rows: of a batch.
        keeps_inputs: whether those are needed beside the features.
        executor: runs the model.
        frozen: gives the weights as they are now. Features hold for as long as it gives the same.
    """

    def __init__(
        self,
        model: StatelessModel,
        form: Examples,
        rows: int,
        keeps_inputs: bool,
        executor: runtime.Runtime,
        frozen: Callable[[], Weights],
    ) -> None:
        self._model, self._rows, self._runtime = model, rows, executor
        self._keeps_inputs, self.frozen = keeps_inputs, frozen
        self._weights = model.read()._replace(frozen=Weights([]))
        self._computations: dict[Any, Any] = {}
        self._types: Any = type_trees.as_tree(self._computation(form).type_signature.result)

    def _batch(self, own: Examples, start: int) -> Tree:
        rows = examples.take(Examples(own.x, own.y), slice(start, start + self._rows))
        return examples.concatenate([rows], rows, self._rows).x

    def _computation(self, own: Examples) -> Any:
        """One for each dtype, since held-out inputs may have another than the clients'."""
        if (key := examples.signature(Examples(own.x, own.y))) not in self._computations:
            compute = runtime.local_computation(self._model.weights_type, self._batch(own, 0))
            self._computations[key] = compute(functools.partial(_features, self._model))
        return self._computations[key]

    @property
    def by_row(self) -> bool:
        """Whether each has a row for each example, and not, say, one for all."""
        return all(type_.shape[:1] == (self._rows,) for type_ in trees.leaves(self._types))

    def __call__(self, own: Examples) -> Examples:
        count, weights = examples.count(own), self._weights._replace(frozen=self.frozen())
        features = trees.map_leaves(lambda t: np.empty((count, *t.shape[1:]), t.dtype), self._types)
        computation = self._computation(own)
        for start in range(0, count, self._rows):
            given = weights, self._batch(own, start)
            batch: list[Tensor] = trees.leaves(self._runtime.invoke(computation, given))
            for whole, part in zip(trees.leaves(features), batch, strict=True):
                whole[start : start + self._rows] = np.asarray(part)[: count - start]
        return own._replace(x=Featured(own.x if self._keeps_inputs else None, features))


def of(
    run: Run, trainer: Trainer, form: Examples, executor: runtime.Runtime, frozen: Any
) -> Features | None:
    """None if the run has no frozen part that is worth it, or that gives the same every time."""
    model = trainer.model
    # That a model pads shows that it keeps rows apart.
    if run.augmentation is not None or not model.pads or executor.lowering == "eager":
        return None
    part = frozen_part.FrozenPart(model.keras_model, trees.leaves(model.variables[:2]))
    if not part.last:
        return None
    model.last_frozen = part.last
    # A user's own hooks may read a batch's inputs.
    if not type(run.algorithm).__module__.startswith("federated."):
        part.needs_inputs = True
    features = Features(model, form, trainer.batch_size, part.needs_inputs, executor, frozen)
    return features if features.by_row else None
