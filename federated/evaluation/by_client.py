"""Scores one model on each of many small clients, with hundreds of them in each call."""

import functools
import itertools
from collections.abc import Hashable, Iterator, Sequence
from typing import Any

import federated_language as fl
import numpy as np
from keras import ops

from federated import runtime, trees
from federated.population.population import ClientData, Population
from federated.runtime import type_trees
from federated.training import batches
from federated.training.model import ModelWeights, StatelessModel
from federated.weights import Tensor
from tfgda.backend import scan

_BLOCK, _BLOCKS_AT_ONCE = 256, 16
_SPANS = fl.TensorType(np.int32, (_BLOCK,))
_LEAST_BATCH_SIZE = 4


def _score_block(
    model: StatelessModel, batch_size: int, weights: ModelWeights, data: ClientData, short: Tensor
) -> dict[str, Tensor]:
    """`data` has a start and a count for each client, and each metric has a row for each."""
    structures = []

    def client(_: Any, span: list[Tensor]) -> tuple[list[Any], list[Tensor]]:
        own = data._replace(start=span[0], n=span[1])
        # A loop within the loop, which takes no turn for the clients that only fill the block.
        results = model.metric_results(model.score(weights, own, batch_size, short, key=own.start))
        leaves, structure = trees.flatten(results)
        structures.append(structure)
        return [], list(map(ops.convert_to_tensor, leaves))

    columns = scan(client, [], [data.start, data.n])[1]
    return structures[-1].unflatten(columns)


class ClientScorer:
    def __init__(self, model: StatelessModel, batch_size: int, executor: runtime.Runtime) -> None:
        self._model, self._batch_size, self._runtime = model, batch_size, executor
        self._computations: dict[tuple[fl.Type, int], tuple[Any, ...]] = {}

    def scores(
        self, weights: ModelWeights, clients: Population, ids: Sequence[Hashable]
    ) -> Iterator[tuple[Hashable, dict[str, Any]]]:
        """Of the `clients` with these `ids`, in any order."""
        model, batch_size, sizes = self._model, self._batch_size, clients.sizes
        if model.pads and not model.fixed_batch_size:  # or most of each batch would be padding
            usual = int(np.quantile([sizes[id_] for id_ in ids], 0.75))
            batch_size = min(batch_size, max(_LEAST_BATCH_SIZE, 1 << (usual - 1).bit_length()))
        spans = clients.data_type._replace(start=_SPANS, n=_SPANS)
        if (key := (type_trees.type_of(spans), batch_size)) not in self._computations:
            self._computations[key] = self._build(*key)

        def short_rows(id_: Hashable) -> int:
            return 0 if model.pads else sizes[id_] % batch_size

        def block(pair: tuple[int, tuple[Hashable, ClientData]]) -> tuple[int, ...]:
            position, (id_, own) = pair
            return position // _BLOCK, short_rows(id_), id(trees.leaves(own.y)[0])

        ids = sorted(ids, key=short_rows)
        pairs = enumerate(zip(ids, clients.data(ids, _BLOCK), strict=True))
        blocks = (dict(pair for _, pair in own) for _, own in itertools.groupby(pairs, block))
        while some := list(itertools.islice(blocks, _BLOCKS_AT_ONCE)):
            shorts = [batches.short_batch(short_rows(next(iter(one)))) for one in some]
            arguments = weights, [_joined(list(one.values())) for one in some], shorts
            computation = self._computations[key][0]
            results = self._runtime.invoke(computation, arguments, many_shapes=not model.pads)
            for members, metrics in zip(some, results, strict=True):
                columns = {name: np.asarray(column).tolist() for name, column in metrics.items()}
                for at, id_ in enumerate(members):
                    yield id_, {name: column[at] for name, column in columns.items()}

    def _build(self, data_type: fl.Type, batch_size: int) -> tuple[Any, ...]:
        """The computation, then the local one that must live as long as it does."""
        model = self._model
        one = runtime.local_computation(model.metrics_type)(model.metric_results)
        rows = trees.map_leaves(
            lambda type_: fl.TensorType(type_.dtype, (_BLOCK, *type_.shape)),
            type_trees.as_tree(one.type_signature.result),
        )
        types = model.weights_type, data_type, batches.SHORT_BATCH_TYPE
        score = runtime.local_computation(*types, result=rows)(
            functools.partial(_score_block, model, batch_size)
        )

        @fl.federated_computation(
            fl.FederatedType(type_trees.type_of(model.weights_type), fl.SERVER),
            fl.FederatedType(data_type, fl.CLIENTS),
            fl.FederatedType(batches.SHORT_BATCH_TYPE, fl.CLIENTS),
        )
        def evaluate(weights: Any, data: Any, short: Any) -> Any:
            return fl.federated_map(score, (fl.federated_broadcast(weights), data, short))

        return evaluate, score


def _joined(members: Sequence[ClientData]) -> ClientData:
    spans = np.zeros((2, _BLOCK), "int32")
    spans[:, : len(members)] = np.transpose([own[3:] for own in members])
    return members[0]._replace(start=spans[0], n=spans[1])
