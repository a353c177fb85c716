"""The clients' examples, kept on the device where they fit."""

import functools
import itertools
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import federated_language as fl
import numpy as np

from federated import trees
from federated.clients import examples, tf_data
from federated.clients.examples import Examples
from federated.clients.lazy import LazyList
from federated.runtime import backend
from federated.trees import Tree
from federated.weights import Tensor
from tfgda.errors import InputError

# Rows are counted in 32 bits, with room for the shuffle's arithmetic.
MAX_EXAMPLES = 2**30


class ClientData(NamedTuple):
    """A client's examples are the `n` rows from `start` on.

    Clients share their arrays, so one compiled program serves clients of every size, unpadded.
    """

    x: Tree
    y: Tree
    sample_weight: Tree
    start: Tensor
    n: Tensor


def check_clients(clients: Any) -> dict[Hashable, Examples]:
    if tf_data.is_client_data(clients):
        clients = {id_: tf_data.as_pair(own) for id_, own in tf_data.read_clients(clients).items()}
    if not isinstance(clients, Mapping) or not clients:
        raise InputError(
            "clients must be a dict from each client's id to its (x, y), and not empty. "
            "The functions of federated.partition and federated.data make one."
        )
    return {id_: examples.to_examples(data, f"client {id_!r}") for id_, data in clients.items()}


def common_form(clients: Mapping[Any, Examples], form: Examples | None) -> Examples:
    """Arrays of no rows, with shapes and dtypes that suit `form` and all the `clients`."""
    for id_, client in clients.items():
        if not examples.count(client):
            continue
        own = trees.map_leaves(lambda a: np.empty((0, *a.shape[1:]), a.dtype), client)
        form = own if form is None else form
        if examples.row_shapes(own) != examples.row_shapes(form):
            raise InputError(
                f"The rows of client {id_!r} have shapes {examples.row_shapes(own)}, but others "
                f"have {examples.row_shapes(form)}. Give all clients the same features."
            )
        weights = [examples.shapes(e.sample_weight) for e in (own, form)]
        if None not in weights and weights[0] != weights[1]:
            raise InputError(
                f"A row's sample_weight has shape {weights[0]} at client {id_!r}, but {weights[1]} "
                "at others. Weight all clients alike."
            )
        x, y = trees.map_leaves(_wider, form[:2], own[:2])
        form = Examples(
            x, y, own.sample_weight if form.sample_weight is None else form.sample_weight
        )
    if form is None:
        raise InputError("No client has any example. Give at least one some data.")
    return form


def _wider(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    floats = [array for array in (first, second) if array.dtype.kind == "f"]
    return floats[0] if floats else first.astype(np.result_type(first, second))


class Population:
    """The clients by id, in the order in which they joined.

    Args:
        clients: checked examples, by id.
        device_bytes: if the clients need more than this, each round uploads only its own.
    """

    def __init__(self, clients: Mapping[Hashable, Examples], device_bytes: int) -> None:
        self.form = common_form(clients, None)
        self.ids: list[Hashable] = []
        self.sizes: dict[Hashable, int] = {}
        self.total_size = 0
        self.host: dict[Hashable, Examples] = {}
        self._resident: dict[Hashable, ClientData] = {}
        self.add(clients)
        row_bytes = sum(a.itemsize * np.prod(a.shape[1:]) for a in trees.leaves(self.form))
        if self.total_size * row_bytes <= device_bytes:
            self._resident = self._upload(self.ids, self.total_size)

    def add(self, clients: Mapping[Hashable, Examples]) -> None:
        """New clients stay on the host, so that joining costs no copy of the others."""
        for id_ in clients.keys() & self.sizes.keys():
            raise InputError(f"There already is a client {id_!r}. Give the new one another id.")
        sizes = {id_: examples.count(client) for id_, client in clients.items()}
        if self.total_size + sum(sizes.values()) > MAX_EXAMPLES:
            raise InputError(f"A population may hold {MAX_EXAMPLES:,} examples. Use fewer.")
        old_type, self.form = self.data_type, common_form(clients, self.form)
        if self.data_type != old_type:
            self._resident = {}
        self.ids += clients
        self.sizes.update(sizes)
        self.total_size += sum(sizes.values())
        self.host.update(clients)

    @property
    def data_type(self) -> ClientData:
        x, y, weight = trees.map_leaves(
            lambda array: fl.TensorType(array.dtype, (None, *array.shape[1:])), self.form
        )
        return ClientData(x, y, weight, fl.TensorType(np.int32), fl.TensorType(np.int32))

    def data(self, cohort: Sequence[Hashable], group_size: int) -> Sequence[ClientData]:
        """Clients that are not on the device are uploaded when read, `group_size` at a time."""

        @functools.lru_cache(maxsize=2)
        def group(index: int) -> dict[Hashable, ClientData]:
            members = cohort[index * group_size : (index + 1) * group_size]
            members = [id_ for id_ in members if id_ not in self._resident]
            # A power of two, so that few shapes are ever compiled.
            rows = max(sum(self.sizes[id_] for id_ in members), 1024)
            return self._upload(members, 1 << (rows - 1).bit_length())

        def fetch(position: int) -> ClientData:
            id_ = cohort[position]
            return self._resident.get(id_) or group(position // group_size)[id_]

        return LazyList(len(cohort), fetch)

    def _upload(self, ids: Sequence[Hashable], rows: int) -> dict[Hashable, ClientData]:
        block = examples.concatenate([self.host[id_] for id_ in ids], self.form, rows)
        x, y, weight = trees.map_leaves(backend.to_device, block)
        starts = itertools.accumulate((self.sizes[id_] for id_ in ids), initial=0)
        return {
            id_: ClientData(x, y, weight, start, self.sizes[id_])
            for id_, start in zip(ids, starts, strict=False)
        }
