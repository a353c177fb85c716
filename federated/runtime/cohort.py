"""Runs one client stage over a cohort: in chunks, on threads or vectorized, summing as it goes."""

import collections
import concurrent.futures
import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from keras import ops

from federated.runtime.backend_interface import FlatFunction
from federated.runtime.backends import backend
from federated.runtime.plan import Slot
from federated.runtime.programs import Program
from federated.weights import Tensor

#: Of a chunk: its clients, the sums of their terms, and each one's other outputs.
Chunk = tuple[Sequence[int], Sequence[Tensor], Sequence[Sequence[Tensor]]]


def dynamic_positions(slots: Sequence[Slot]) -> list[int]:
    return [index for index, slot in enumerate(slots) if None in slot.type.shape]


@functools.cache
def _pool(threads: int) -> concurrent.futures.ThreadPoolExecutor:
    return concurrent.futures.ThreadPoolExecutor(threads, thread_name_prefix="client")


class ThreadedStage:
    """One program for a client, run for several clients at once. Best on a CPU.

    Args:
        function: maps the `inputs` to `terms` tensors to sum, followed by tensors to keep.
        make_program: lowers a function, given the positions of its arguments of varying shape.
        width: how many clients may be at work at once.
    """

    def __init__(
        self,
        function: FlatFunction,
        inputs: Sequence[Slot],
        terms: int,
        make_program: Callable[[FlatFunction, Sequence[int]], Program],
        width: int,
    ) -> None:
        self._program = make_program(function, dynamic_positions(inputs))
        self._terms, self._width = terms, width

    def run(self, arguments: Iterable[Sequence[Any]]) -> Iterator[Chunk]:
        for client, outputs in enumerate(self._in_order(arguments)):
            yield [client], outputs[: self._terms], [outputs[self._terms :]]

    def _in_order(self, arguments: Iterable[Sequence[Any]]) -> Iterator[Sequence[Tensor]]:
        """A fixed order keeps the rounding of sums independent of the threads' timing."""
        if self._width == 1:
            yield from (self._program(*client) for client in arguments)
            return
        pending: collections.deque[concurrent.futures.Future[Any]] = collections.deque()
        try:
            for client in arguments:
                pending.append(_pool(self._width).submit(self._program, *client))
                # A queue of twice the width keeps the threads busy while results are summed.
                if len(pending) > 2 * self._width:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            for future in pending:
                future.cancel()


def padded_size(clients: int) -> int:
    """Rounds up to 1, 2, 4, 8, 10, 12, 14, 16, 20, ..., so that few sizes are ever compiled."""
    bits = (clients - 1).bit_length()
    unit = 1 << (bits if bits <= 3 else bits - 3)
    return -(-clients // unit) * unit


class VectorizedStage:
    """One program for a whole chunk of clients. Best on a GPU. Arguments as `ThreadedStage`.

    Tensors of unknown size, the data, are never stacked: a chunk holds clients that share them.
    """

    def __init__(
        self,
        function: FlatFunction,
        inputs: Sequence[Slot],
        terms: int,
        make_program: Callable[[FlatFunction, Sequence[int]], Program],
        width: int,
    ) -> None:
        self._dynamic = dynamic_positions(inputs)
        self._mapped = [s.per_client and i not in self._dynamic for i, s in enumerate(inputs)]
        self._function, self._terms, self._width = function, terms, width
        self._make_program = make_program
        self._programs: dict[int, Program] = {}

    def run(self, arguments: Iterable[Sequence[Any]]) -> Iterator[Chunk]:
        chunk: dict[int, Sequence[Any]] = {}
        for client, values in enumerate(arguments):
            first = next(iter(chunk.values()), values)
            if len(chunk) == self._width or any(first[i] is not values[i] for i in self._dynamic):
                yield self._run_chunk(chunk)
                chunk = {}
            chunk[client] = values
        if chunk:
            yield self._run_chunk(chunk)

    def _run_chunk(self, chunk: dict[int, Sequence[Any]]) -> Chunk:
        size = min(padded_size(len(chunk)), self._width)
        if size not in self._programs:
            shifted = [1 + index for index in self._dynamic]
            self._programs[size] = self._make_program(self._chunk_function(size), shifted)
        first, *others = chunk.values()
        others += [first] * (size - len(chunk))
        own = [v for values in others for v, m in zip(values, self._mapped, strict=True) if m]
        outputs = self._programs[size](np.arange(size) < len(chunk), *first, *own)
        kept = outputs[self._terms :]
        return list(chunk), outputs[: self._terms], [kept[i::size] for i in range(len(chunk))]

    def _chunk_function(self, size: int) -> FlatFunction:
        """Takes a mask of real clients, the first one's arguments and the others' mapped ones."""
        positions = [index for index, mapped in enumerate(self._mapped) if mapped]
        function = backend.vectorize(lambda _, *args: self._function(*args), [True, *self._mapped])

        def run(real: Tensor, *flat: Tensor) -> list[Tensor]:
            arguments, others = list(flat[: len(self._mapped)]), flat[len(self._mapped) :]
            for offset, index in enumerate(positions):
                arguments[index] = ops.stack([arguments[index], *others[offset :: len(positions)]])
            outputs = function(real, *arguments)
            sums = [
                ops.sum(ops.where(ops.reshape(real, [-1] + [1] * (term.ndim - 1)), term, 0), axis=0)
                for term in outputs[: self._terms]
            ]
            return sums + [kept[i] for kept in outputs[self._terms :] for i in range(size)]

        return run
