"""The clients' examples, kept on the device where they fit."""

import bisect
import functools
import itertools
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import federated_language as fl
import numpy as np

from federated import trees
from federated.population import checks, examples, lazy
from federated.population.examples import Examples
from federated.population.lazy_list import LazyList
from federated.runtime import layout
from federated.trees import Tree
from federated.weights import Tensor
from tfgda import host
from tfgda.errors import InputError

# Rows are counted in 32 bits, with room for the shuffle's arithmetic.
MAX_EXAMPLES = 2**30
_PREFETCHED_BYTES = 2**28
# An upload is padded to so many rows, unless those are large.
_LEAST_ROWS, _CHEAP_BYTES = 1024, 2**24


class ClientData(NamedTuple):
    """A client's examples are the `n` rows from `start` on.

    Clients share their arrays, so one compiled program serves clients of every size, unpadded.
    """

    x: Tree
    y: Tree
    sample_weight: Tree
    start: Any  # these are ints on the host, and tensors in a round
    n: Any


def data_type(form: Examples) -> ClientData:
    x, y, weight = trees.map_leaves(lambda a: fl.TensorType(a.dtype, (None, *a.shape[1:])), form)
    return ClientData(x, y, weight, fl.TensorType(np.int32), fl.TensorType(np.int32))


def _features_room() -> int:
    return host.memory() // 8


def _power_of_two(rows: int, form: Examples) -> int:
    """Arrays are padded to such sizes, so that few shapes are ever compiled."""
    cheap = min(_LEAST_ROWS, _CHEAP_BYTES // examples.row_bytes(form))
    return 1 << (max(rows, cheap, 1) - 1).bit_length()


class Population:
    """The clients by id, in the order in which they joined.

    Args:
        clients: checked examples, by id.
        device_bytes: if the clients need more than this, each round uploads only its own.

    Attributes:
        in_memory: the examples of the clients that are not lazy.
    """

    #: What runs their rounds, if they are on other machines.
    executor: Any = None

    def __init__(self, clients: Mapping[Hashable, Examples], device_bytes: int) -> None:
        self.form = checks.common_form(lazy.at_hand(clients), None)
        self.ids: list[Hashable] = []
        self.sizes: dict[Hashable, int] = {}
        self.total_size = 0
        self.in_memory: dict[Hashable, Examples] = {}
        self.prefetchers: list[lazy.Prefetcher] = []
        self._resident: dict[Hashable, ClientData] = {}
        self._device_bytes, self._block_rows = device_bytes, 0
        self._features: Any = None
        self._featured: dict[Hashable, Examples] = {}
        self._featured_at: Any = None
        self.add(clients)

    def place(self, to_device: Callable[[Any], Tensor], features: Any = None) -> None:
        """Call it before any data is asked for.

        With `features`, if all fit in memory, a client's are computed when it is first read.
        """
        self._to_device = to_device
        if (
            features
            and self.total_size * examples.row_bytes(features(self.form)) < _features_room()
        ):
            self._features = features
        elif not self.prefetchers and self.total_size <= self._device_rows:
            # Padded, so that the same rows dealt by another seed are likely to have this shape.
            self._resident = self._upload(self.ids, layout.padded_size(self.total_size))

    def add(self, clients: Mapping[Hashable, Examples]) -> None:
        """New clients stay on the host, so that joining costs no copy of the others."""
        for id_ in filter(self.sizes.__contains__, clients):
            raise InputError(f"There already is a client {id_!r}. Give the new one another id.")
        sizes, is_lazy = checks.sizes_of(clients), isinstance(clients, lazy.LazyClients)
        total = self.total_size + sum(sizes.values())
        if (max(sizes.values()) if is_lazy else total) > MAX_EXAMPLES:
            raise InputError(
                f"A population may hold {MAX_EXAMPLES:,} examples, or as many for each client if "
                "they are LazyClients. Use fewer."
            )
        old_type, self.form = self.data_type, checks.common_form(lazy.at_hand(clients), self.form)
        if self.data_type != old_type:
            self._resident = {}
        self.ids += clients
        self.sizes.update(sizes)
        self.total_size = total
        if isinstance(clients, lazy.LazyClients):
            self.prefetchers.append(lazy.Prefetcher(clients, _PREFETCHED_BYTES // self.row_bytes))
        else:
            self.in_memory.update(clients)

    @property
    def _uploaded_form(self) -> Examples:
        return self._features(self.form) if self._features else self.form

    @property
    def _device_rows(self) -> int:
        return self._device_bytes // examples.row_bytes(self._uploaded_form)

    @property
    def data_type(self) -> ClientData:
        return data_type(self._uploaded_form)

    @property
    def row_bytes(self) -> int:
        return examples.row_bytes(self.form)

    @property
    def is_resident(self) -> bool:
        return len(self._resident) == len(self.ids)

    def description(self) -> dict[str, str]:
        """Of lazy clients it sees the sizes, and the data of the first few."""
        sources = [prefetcher.clients for prefetcher in self.prefetchers]
        seen = (pair for own in (self.in_memory, *sources) for pair in lazy.at_hand(own).items())
        contents = itertools.chain(
            (part for id_, own in seen for part in (f"{id_}/", *trees.leaves(own))),
            (f"{id_}/{size}/" for own in sources for id_, size in own.sizes.items()),
        )
        return {
            "the number of clients": f"{len(self.ids):,}",
            "the number of examples": f"{self.total_size:,}",
            "the digest of their ids, order, values and weights": trees.digest(contents),
        }

    def expect(self, ids: Sequence[Hashable]) -> None:
        for prefetcher in self.prefetchers:
            prefetcher.expect(id_ for id_ in ids if self.sizes[id_] and id_ not in self._featured)

    def fits_at_once(self, cohort: Sequence[Hashable]) -> bool:
        return self.is_resident or 2 * sum(map(self.sizes.__getitem__, cohort)) <= self._device_rows

    def at_once(self, cohort: Collection[Hashable]) -> Mapping[Hashable, ClientData]:
        """The clients' data in one set of arrays."""
        if self.is_resident:
            return self._resident
        rows = _power_of_two(sum(map(self.sizes.__getitem__, cohort)), self._uploaded_form)
        self._block_rows = max(self._block_rows, rows)
        return self._upload(cohort, self._block_rows)

    def data(self, cohort: Sequence[Hashable], at_work: int) -> Sequence[ClientData]:
        """Clients that are not on the device are uploaded when read, about `at_work` at a time."""
        sizes = [0 if id_ in self._resident else self.sizes[id_] for id_ in cohort]
        usual_rows = _power_of_two(at_work * self.total_size // len(self.ids), self._uploaded_form)
        starts, rows = [0], 0
        for position, size in enumerate(sizes):
            if rows and rows + size > usual_rows:
                starts.append(position)
                rows = 0
            rows += size
        starts.append(len(cohort))

        @functools.lru_cache(maxsize=2)
        def group(index: int) -> dict[Hashable, ClientData]:
            members, rows = slice(starts[index], starts[index + 1]), usual_rows
            while rows < sum(sizes[members]):
                rows *= 8
            absent = [id_ for id_ in cohort[members] if id_ not in self._resident]
            return self._upload(absent, min(rows, MAX_EXAMPLES))

        def fetch(position: int) -> ClientData:
            id_ = cohort[position]
            return self._resident.get(id_) or group(bisect.bisect(starts, position) - 1)[id_]

        return LazyList(len(cohort), fetch)

    def _read(self, id_: Hashable) -> Examples:
        if id_ in self.in_memory:
            return self.in_memory[id_]
        source = next(one for one in self.prefetchers if id_ in one.clients)
        return checks.check_loaded(id_, source.take(id_), self.sizes[id_], self.form)

    def _read_features(self, id_: Hashable) -> Examples:
        if (frozen := self._features.frozen()) is not self._featured_at:
            self._featured, self._featured_at = {}, frozen
        if id_ not in self._featured:
            self._featured[id_] = self._features(self._read(id_))
        return self._featured[id_]

    def _upload(self, ids: Collection[Hashable], rows: int) -> dict[Hashable, ClientData]:
        parts = map(
            self._read_features if self._features else self._read, filter(self.sizes.get, ids)
        )
        block = examples.concatenate(parts, self._uploaded_form, rows)
        x, y, weight = trees.map_leaves(self._to_device, block)
        starts = itertools.accumulate((self.sizes[id_] for id_ in ids), initial=0)
        return {
            id_: ClientData(x, y, weight, start, self.sizes[id_])
            for id_, start in zip(ids, starts, strict=False)
        }
