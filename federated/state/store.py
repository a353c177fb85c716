"""The state that clients keep between rounds."""

import itertools
from collections.abc import Collection, Hashable, Iterator, Sequence
from pathlib import Path

import numpy as np

from federated import trees
from federated.state.shelf import Shelf
from federated.state.table import StateTable
from federated.trees import Tree

# So many states pass through memory at once, on their way to or from the device.
_IN_TRANSIT = 16


def _in_batches(ids: Sequence[Hashable]) -> Iterator[Sequence[Hashable]]:
    return (ids[start : start + _IN_TRANSIT] for start in range(0, len(ids), _IN_TRANSIT))


class StateStore(Collection[Hashable]):
    """Holds the state of each client that has trained: on the device, in memory or on disk.

    A round's new states wait for `commit`, so an interrupted or diverged round changes nothing.

    Args:
        initial: the state of a client that has not trained yet.
        memory_bytes: how much may stay in memory.
        folder: where the rest goes.

    Attributes:
        dtype: of a record, which is a state's tensors end to end.
        table: the part on the device, once a program needs one.
    """

    def __init__(self, initial: Tree, memory_bytes: int, folder: Path) -> None:
        self.initial = initial
        leaves, self._structure = trees.flatten(trees.map_leaves(np.asarray, initial))
        self.dtype = np.dtype([("", leaf.dtype, leaf.shape) for leaf in leaves])
        self.shelf = Shelf(self.dtype.itemsize, memory_bytes, folder)
        self.table: StateTable | None = None
        self.changed: set[Hashable] = set()  # since whoever saves the states last cleared it
        self._tickets: dict[Hashable, int] = {}
        self._staged: dict[Hashable, int] = {}

    @property
    def _rows(self) -> dict[Hashable, int]:
        return self.table.rows if self.table else {}

    def __contains__(self, id_: object) -> bool:
        return id_ in self._tickets or id_ in self._rows

    def __iter__(self) -> Iterator[Hashable]:
        return itertools.chain(self._tickets, self._rows)

    def __len__(self) -> int:
        return len(self._tickets) + len(self._rows)

    def __getitem__(self, id_: Hashable) -> Tree:
        if id_ not in self:
            return self.initial
        record = np.frombuffer(self.record(id_), self.dtype).reshape(())
        return self._structure.unflatten(record[name].copy() for name in self.dtype.names or ())

    def record(self, id_: Hashable) -> bytes:
        if self.table and id_ in self.table.rows:
            return self.table.read([self.table.rows[id_]])[0]
        return self.shelf.read(self._tickets[id_])

    def stage(self, id_: Hashable, state: Tree) -> None:
        self.stage_record(id_, b"".join(np.asarray(leaf).tobytes() for leaf in trees.leaves(state)))

    def stage_record(self, id_: Hashable, record: bytes) -> None:
        if record:
            self._staged[id_] = self.shelf.add(record)

    def commit(self) -> None:
        staged, self._staged = self._staged, {}
        outdated = [self._tickets[id_] for id_ in staged if id_ in self._tickets]
        self._tickets.update(staged)
        self.changed.update(staged)
        for ticket in outdated:
            self.shelf.remove(ticket)
        if self.table:
            rows = self.table.rows
            self.table.free_rows += [rows.pop(id_) for id_ in staged if id_ in rows]

    def discard(self) -> None:
        while self._staged:
            self.shelf.remove(self._staged.popitem()[1])

    def put(self, id_: Hashable, state: Tree) -> None:
        self.discard()
        self.stage(id_, state)
        self.commit()

    def clear(self) -> None:
        self.discard()
        while self._tickets:
            self.shelf.remove(self._tickets.popitem()[1])
        self.table = None

    def to_device(self, ids: Collection[Hashable], table: StateTable) -> dict[Hashable, int]:
        """Each client's row, made free if need be. One with no state does not own its row yet."""
        rows, absent = table.rows, [id_ for id_ in ids if id_ not in table.rows]
        for id_ in (id_ for id_ in ids if id_ in rows):
            rows.move_to_end(id_)
        oldest = list(itertools.islice(rows, max(0, len(absent) - len(table.free_rows))))
        for some in _in_batches(oldest):
            for id_, record in zip(some, table.read([rows[id_] for id_ in some]), strict=True):
                self._tickets[id_] = self.shelf.add(record)
                table.free_rows.append(rows.pop(id_))
        for some in _in_batches([id_ for id_ in absent if id_ in self._tickets]):
            table.write(table.free_rows[: -len(some) - 1 : -1], list(map(self.record, some)))
            for id_ in some:
                rows[id_] = table.free_rows.pop()
                self.shelf.remove(self._tickets.pop(id_))
        unowned = reversed(table.free_rows)
        return {id_: rows[id_] if id_ in rows else next(unowned) for id_ in ids}

    def note_written(
        self, ids: Collection[Hashable], lent: dict[Hashable, int], table: StateTable
    ) -> None:
        """After a program has put these clients' new states in the rows that `to_device` lent."""
        written = {id_: lent[id_] for id_ in ids}
        taken = {row for id_, row in written.items() if id_ not in table.rows}
        # They were lent from the end of the list.
        end = slice(-len(lent), None)
        table.free_rows[end] = [row for row in table.free_rows[end] if row not in taken]
        table.rows.update(written)
        self.changed.update(written)
