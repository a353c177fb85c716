"""Scores a model on held-out data, as a federated computation."""

from collections.abc import Hashable, Mapping
from typing import Any

import federated_language as fl
import numpy as np

from federated import batches, runtime
from federated.clients import examples
from federated.clients.population import ClientData, Population, check_clients, common_form
from federated.model import ModelWeights, StatelessModel
from federated.runtime import values
from federated.weights import Tensor
from tfgda.errors import InputError

# The data is cut into pieces of this many batches, which run side by side as clients do.
_BATCHES_PER_PIECE = 16


def to_logs(metrics: Mapping[str, Tensor]) -> dict[str, Any]:
    return {name: np.asarray(value).tolist() for name, value in metrics.items()}


class Evaluator:
    """Puts held-out data on the device, and scores weights on it as often as needed."""

    def __init__(self, model: StatelessModel, batch_size: int, executor: runtime.Runtime) -> None:
        self._model, self._batch_size, self._runtime = model, batch_size, executor
        self._computations: dict[fl.Type, tuple[Any, ...]] = {}

    def prepare(self, data: Any, name: str, like: examples.Examples) -> Population:
        """`data` is `(x, y)`, `(x, y, sample_weight)` or a dict of clients, which are pooled."""
        if isinstance(data, Mapping):
            sets = {f"client {id_!r} of {name}": e for id_, e in check_clients(data).items()}
        else:
            sets = {name: examples.to_examples(data, name)}
        for owner, held in sets.items():
            if examples.count(held) and examples.row_shapes(held) != examples.row_shapes(like):
                raise InputError(
                    f"The rows of {owner} have shapes {examples.row_shapes(held)}, but the "
                    f"clients' have {examples.row_shapes(like)}. Give both the same features."
                )
        total = sum(map(examples.count, sets.values()))
        if not total:
            raise InputError(f"{name} has no examples. Give it some, or leave it out.")
        self._model.check_labels(sets)
        pooled = examples.concatenate(list(sets.values()), common_form(sets, None), total)
        rows = self._batch_size * _BATCHES_PER_PIECE
        pieces: dict[Hashable, examples.Examples] = {
            start: examples.take(pooled, slice(start, start + rows))
            for start in range(0, total, rows)
        }
        return Population(pieces, runtime.backend.memory() // 8)

    def score(self, weights: ModelWeights, data: Population) -> dict[str, Any]:
        data_type = values.type_of(data.data_type)
        if data_type not in self._computations:
            self._computations[data_type] = self._build(data_type)
        pieces = data.data(data.ids, self._runtime.chunk_size)
        shorts = [
            batches.short_batch(0 if self._model.pads else size % self._batch_size)
            for size in data.sizes.values()
        ]
        evaluate = self._computations[data_type][0]
        return to_logs(self._runtime.invoke(evaluate, (weights, pieces, shorts)))

    def _build(self, data_type: fl.Type) -> tuple[Any, ...]:
        """The computation, then the local ones that must live as long as it does."""
        model, batch_size = self._model, self._batch_size

        types = model.weights_type, data_type, batches.SHORT_BATCH_TYPE

        @runtime.local_computation(*types, result=model.metrics_type)
        def score_piece(weights: ModelWeights, data: ClientData, short: Tensor) -> Any:
            return batches.fold(
                lambda metrics, batch, _: model.run(weights, metrics, batch, key=None)[1][1],
                model.empty_metrics(),
                lambda index: batches.in_order(data, batch_size, index),
                per_epoch=batches.count(data, batch_size),
                epochs=1,
                short=None if model.pads else short,
            )

        results = runtime.local_computation(model.metrics_type)(model.metric_results)

        @fl.federated_computation(
            fl.FederatedType(values.type_of(model.weights_type), fl.SERVER),
            fl.FederatedType(data_type, fl.CLIENTS),
            fl.FederatedType(batches.SHORT_BATCH_TYPE, fl.CLIENTS),
        )
        def evaluate(weights: Any, data: Any, short: Any) -> Any:
            metrics = fl.federated_map(score_piece, (fl.federated_broadcast(weights), data, short))
            return fl.federated_map(results, fl.federated_sum(metrics))

        return evaluate, score_piece, results
