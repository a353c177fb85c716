"""Clients' states on the device, a row for each, which programs read and write in place."""

import collections
from collections.abc import Hashable, Sequence

import numpy as np
from keras import ops

from federated import runtime
from federated.weights import Tensor

#: These rows belong to no client. One holds the initial state, and one takes discarded results.
INITIAL_ROW, SPARE_ROW = 0, 1
_MOVED_BYTES = 2**24


class StateTable:
    """Room for a fixed number of clients.

    Args:
        dtype: of a record, with a field for each tensor of a state.
        capacity: how many clients it holds.
        executor: whose programs use it.

    Attributes:
        columns: for each tensor of a state, those of all rows.
        rows: of the clients that it holds, the least recently used first.
    """

    def __init__(self, dtype: np.dtype, capacity: int, executor: runtime.Runtime) -> None:
        self._dtype, self._names = dtype, dtype.names or ()
        self.rows: collections.OrderedDict[Hashable, int] = collections.OrderedDict()
        self.free_rows = list(range(SPARE_ROW + capacity, SPARE_ROW, -1))
        shapes = [((capacity + 2, *dtype[n].shape), dtype[n].base.name) for n in self._names]
        self.columns = executor.program(lambda: [ops.zeros(*shape) for shape in shapes])()
        count = len(self._names)

        def write(rows: Tensor, *tensors: Tensor) -> list[Tensor]:
            pairs = zip(tensors[:count], tensors[count:], strict=True)
            return [ops.scatter_update(column, rows[:, None], new) for column, new in pairs]

        # A fixed number of rows a call, so that each is compiled once.
        self._moved = max(1, min(capacity, 16, _MOVED_BYTES // max(dtype.itemsize, 1)))
        self._write = executor.program(write, donated=range(1, 1 + count))
        self._read = runtime.Program(lambda rows, *own: [one[rows] for one in own], "xla", [0])

    def _padded(self, rows: Sequence[int]) -> np.ndarray:
        return np.array([*rows, *[SPARE_ROW] * (self._moved - len(rows))], "int32")

    def read(self, rows: Sequence[int]) -> list[bytes]:
        """From this process's own copy, so the others need not take part."""
        records, columns = [], list(map(runtime.backend.to_device, self.columns))
        for start in range(0, len(rows), self._moved):
            some = rows[start : start + self._moved]
            packed = np.empty(len(some), self._dtype)
            tensors = self._read(self._padded(some)[: 1 if len(some) == 1 else None], *columns)
            for name, tensor in zip(self._names, tensors, strict=True):
                packed[name] = np.asarray(tensor)[: len(some)]
            records += [packed[index : index + 1].tobytes() for index in range(len(some))]
        return records

    def write(self, rows: Sequence[int], records: Sequence[bytes]) -> None:
        for start in range(0, len(rows), self._moved):
            some = slice(start, start + self._moved)
            content = b"".join(records[some]).ljust(self._moved * self._dtype.itemsize, b"\0")
            packed = np.frombuffer(content, self._dtype)
            tensors = (packed[name].copy() for name in self._names)
            self.columns = self._write(self._padded(rows[some]), *self.columns, *tensors)
