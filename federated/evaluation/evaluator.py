"""Scores a model on held-out data, as a federated computation."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import federated_language as fl
import numpy as np

from federated import runtime
from federated.execution.features import Features
from federated.population import examples, tf_data
from federated.population.checks import check_clients, common_form
from federated.population.population import ClientData, Population
from federated.round.messages import to_logs
from federated.runtime import type_trees
from federated.training import batches
from federated.training.model import ModelWeights, StatelessModel
from federated.training.value_checks import ValueChecks
from federated.weights import Tensor
from tfgda.errors import InputError

# The data is cut into pieces of this many batches, which run side by side as clients do.
_BATCHES_PER_PIECE = 16


class HeldOut(NamedTuple):
    """Held-out data on the device."""

    pieces: Population
    owners: dict[Hashable, list[Hashable]]  # each client's pieces; a pool belongs to None


class Evaluator:
    """Puts held-out data on the device, and scores weights on it as often as needed."""

    def __init__(
        self,
        model: StatelessModel,
        check_values: ValueChecks,
        batch_size: int,
        executor: runtime.Runtime,
        features: Features | None,
    ) -> None:
        self._check_values, self._features = check_values, features
        self._model, self._batch_size, self._runtime = model, batch_size, executor
        self._computations: dict[fl.Type, tuple[Any, ...]] = {}
        self._results: Any = None

    def prepare(self, data: Any, name: str, like: examples.Examples, *, pool: bool) -> HeldOut:
        """`data` is one client's data, or several clients, which stay apart unless `pool`."""
        several = isinstance(data, Mapping) or tf_data.is_client_data(data)
        model = self._model.keras_model
        sets: dict[Hashable, examples.Examples] = (
            dict(check_clients(data, model))
            if several
            else {None: examples.to_examples(data, name, model)}
        )
        named = {f"client {id_!r} of {name}" if several else name: e for id_, e in sets.items()}
        forms = {
            examples.signature(held): owner
            for owner, held in reversed(named.items())
            if examples.count(held)
        }
        for owner, held in ((owner, named[owner]) for owner in forms.values()):
            if examples.row_shapes(held) != examples.row_shapes(like):
                raise InputError(
                    f"The rows of {owner} have shapes {examples.row_shapes(held)}, but the "
                    f"clients' have {examples.row_shapes(like)}. Give both the same features."
                )
        total = sum(map(examples.count, sets.values()))
        if not total:
            raise InputError(f"{name} has no examples. Give it some, or leave it out.")
        self._check_values(named)
        if pool and len(sets) > 1:
            sets = {None: examples.concatenate(list(sets.values()), common_form(sets, None), total)}
        rows = self._batch_size * _BATCHES_PER_PIECE
        pieces: dict[Hashable, examples.Examples] = {}
        owners: dict[Hashable, list[Hashable]] = {}
        for id_, held in sets.items():
            starts = range(0, examples.count(held), rows)
            for start in starts:
                whole = len(starts) == 1
                pieces[id_, start] = (
                    held if whole else examples.take(held, slice(start, start + rows))
                )
                owners.setdefault(id_, []).append((id_, start))
        population = Population(pieces, runtime.backend.memory() // 8)
        population.place(self._runtime.to_device, self._features)
        return HeldOut(population, owners)

    def score(self, data: HeldOut, weights: Mapping[Hashable, ModelWeights]) -> dict[str, Any]:
        """The metrics of the owners that have `weights`, taken together."""
        return self.results(self.sums(data, weights))

    def sums(self, data: HeldOut, weights: Mapping[Hashable, ModelWeights]) -> list[np.ndarray]:
        """The metrics' state."""
        states = [self._sums(own, data, owner) for owner, own in weights.items()]
        return [np.sum(terms, axis=0) for terms in zip(*states, strict=True)]

    def results(self, total: Sequence[np.ndarray]) -> dict[str, Any]:
        if self._results is None:
            model = self._model
            self._results = runtime.local_computation(model.metrics_type)(model.metric_results)
        return to_logs(self._runtime.invoke(self._results, tuple(total)))

    def _sums(self, weights: ModelWeights, data: HeldOut, owner: Hashable) -> list[np.ndarray]:
        pieces, own = data.pieces, data.owners[owner]
        data_type = type_trees.type_of(pieces.data_type)
        if data_type not in self._computations:
            self._computations[data_type] = self._build(data_type)
        shorts = [
            batches.short_batch(0 if self._model.pads else pieces.sizes[id_] % self._batch_size)
            for id_ in own
        ]
        arguments = weights, pieces.data(own, self._runtime.chunk_size), shorts
        computation = self._computations[data_type][0]
        sums = self._runtime.invoke(computation, arguments, many_shapes=not self._model.pads)
        return list(map(np.asarray, sums))

    def _build(self, data_type: fl.Type) -> tuple[Any, ...]:
        """The computation, then the local one that must live as long as it does."""
        model, batch_size = self._model, self._batch_size

        types = model.weights_type, data_type, batches.SHORT_BATCH_TYPE

        @runtime.local_computation(*types, result=model.metrics_type)
        def score_piece(weights: ModelWeights, data: ClientData, short: Tensor) -> Any:
            return model.score(weights, data, batch_size, short, key=data.start)

        @fl.federated_computation(
            fl.FederatedType(type_trees.type_of(model.weights_type), fl.SERVER),
            fl.FederatedType(data_type, fl.CLIENTS),
            fl.FederatedType(batches.SHORT_BATCH_TYPE, fl.CLIENTS),
        )
        def evaluate(weights: Any, data: Any, short: Any) -> Any:
            metrics = fl.federated_map(score_piece, (fl.federated_broadcast(weights), data, short))
            return fl.federated_sum(metrics)

        return evaluate, score_piece
