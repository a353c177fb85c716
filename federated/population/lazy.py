"""Clients whose data is loaded when a round needs it."""

import collections
import concurrent.futures
import copy
import itertools
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from tfgda.errors import InputError, check_count

_SAMPLED_CLIENTS = 8


class LazyClients(Mapping[Hashable, Any]):
    """A population that need not fit in memory.

    >>> def load(client):
    ...     x = np.random.default_rng(client).normal(size=(20, 3))
    ...     return x, x.sum(axis=1)
    >>> clients = LazyClients(load, sizes=[20] * 1000)
    >>> clients[7][0].shape
    (20, 3)

    Args:
        load: returns a client's `(x, y)` or `(x, y, sample_weight)`, the same at every call.
        sizes: each client's number of examples, by id. A list gives the ids 0, 1, 2, ...
        workers: how many threads call `load`, ahead of the round. With 0 the round calls it.
    """

    def __init__(
        self,
        load: Callable[[Any], Any],
        sizes: Mapping[Any, int] | Sequence[int] | np.ndarray,
        *,
        workers: int = 1,
    ) -> None:
        if not callable(load):
            raise InputError(f"load must be a function of a client's id, got {load!r}.")
        counts = np.asarray(list(sizes.values()) if isinstance(sizes, Mapping) else sizes)
        if counts.ndim != 1 or counts.dtype.kind not in "iu" or (counts < 0).any():
            raise InputError(
                "sizes must give each client's number of examples, as whole numbers in a list or "
                "in a dict by id."
            )
        ids = sizes if isinstance(sizes, Mapping) else range(len(counts))
        self.sizes: dict[Hashable, int] = dict(zip(ids, counts.tolist(), strict=True))
        self.workers, self._load = check_count("workers", workers, 0), load

    def __getitem__(self, id_: Hashable) -> Any:
        if id_ not in self:
            raise KeyError(id_)
        return self._load(id_)

    def __contains__(self, id_: object) -> bool:
        return id_ in self.sizes

    def __iter__(self) -> Iterator[Hashable]:
        return iter(self.sizes)

    def __len__(self) -> int:
        return len(self.sizes)


def map_clients(
    function: Callable[[Any, Any], Any], clients: Mapping[Any, Any]
) -> Mapping[Hashable, Any]:
    """Applies `function` to each id and its data: now, or for lazy clients as they are loaded."""
    if not isinstance(clients, LazyClients):
        return {id_: function(id_, data) for id_, data in clients.items()}
    mapped = copy.copy(clients)
    mapped._load = lambda id_: function(id_, clients[id_])
    return mapped


def at_hand(clients: Mapping[Hashable, Any]) -> Mapping[Hashable, Any]:
    """All clients, or of lazy ones the first few that have data."""
    if not isinstance(clients, LazyClients):
        return clients
    with_data = (id_ for id_, size in clients.sizes.items() if size)
    return {id_: clients[id_] for id_ in itertools.islice(with_data, _SAMPLED_CLIENTS)}


class Prefetcher:
    """Loads the clients that are expected next, as long as fewer than `most_rows` are waiting."""

    def __init__(self, clients: LazyClients, most_rows: int) -> None:
        self.clients, self._most_rows = clients, most_rows
        self._pool = concurrent.futures.ThreadPoolExecutor(max(clients.workers, 1), "load")
        self._upcoming: collections.deque[Hashable] = collections.deque()
        self._loading: dict[Hashable, concurrent.futures.Future[Any]] = {}
        self._rows = 0

    def expect(self, ids: Iterable[Hashable]) -> None:
        """In the order in which they will be taken. It replaces what was expected before."""
        expected = dict.fromkeys(id_ for id_ in ids if id_ in self.clients)
        for id_ in self._loading.keys() - expected.keys():
            self._pop(id_).cancel()
        self._upcoming = collections.deque(expected)
        self._start_more()

    def take(self, id_: Hashable) -> Any:
        if not self.clients.workers:
            return self.clients[id_]
        if id_ not in self._loading:
            self._start(id_)
        future = self._pop(id_)
        self._start_more()
        return future.result()

    def _start(self, id_: Hashable) -> None:
        self._loading[id_] = self._pool.submit(self.clients.__getitem__, id_)
        self._rows += self.clients.sizes[id_]

    def _pop(self, id_: Hashable) -> concurrent.futures.Future[Any]:
        self._rows -= self.clients.sizes[id_]
        return self._loading.pop(id_)

    def _start_more(self) -> None:
        while self.clients.workers and self._upcoming and self._rows < self._most_rows:
            if (id_ := self._upcoming.popleft()) not in self._loading:
                self._start(id_)
