"""Runs one client stage over a cohort: in chunks, on threads or vectorized, summing as it goes."""

import collections
import concurrent.futures
import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from federated.runtime import layout
from federated.runtime.backend_interface import FlatFunction
from federated.runtime.backends import backend
from federated.runtime.stages import Stage, dynamic_positions, is_stacked
from federated.weights import Tensor

#: Of a chunk: its clients, the sums of their terms, and each one's other outputs.
Chunk = tuple[Sequence[int], Sequence[Tensor], Sequence[Sequence[Tensor]]]
#: Lowers a function, given the positions of its arguments of varying shape.
MakeProgram = Callable[[FlatFunction, Sequence[int]], FlatFunction]


@functools.cache
def _pool(threads: int) -> concurrent.futures.ThreadPoolExecutor:
    return concurrent.futures.ThreadPoolExecutor(threads, thread_name_prefix="client")


class ThreadedClients:
    """One program for a client, run for `width` clients at once. Best on a CPU."""

    def __init__(self, stage: Stage, make_program: MakeProgram, width: int) -> None:
        self._program = make_program(stage.client, dynamic_positions(stage.client_inputs))
        self._terms, self._width = len(stage.totals), width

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


class VectorizedClients:
    """One program for a chunk of up to `width` clients, on all devices. Best on a GPU.

    A chunk holds clients that share their tensors of unknown size.
    """

    def __init__(self, stage: Stage, make_program: MakeProgram, width: int) -> None:
        self._stage, self._make_program, self._width = stage, make_program, width
        self._dynamic = dynamic_positions(stage.client_inputs)
        self._mapped = list(map(is_stacked, stage.client_inputs))
        self._programs: dict[int, FlatFunction] = {}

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
        devices, terms = backend.devices(), len(self._stage.totals)
        lanes = min(layout.padded_size(-(-len(chunk) // devices)), -(-self._width // devices))
        if lanes not in self._programs:
            function = backend.over_clients(self._stage.client, self._mapped, terms, lanes)
            self._programs[lanes] = self._make_program(function, [1 + i for i in self._dynamic])
        clients = list(chunk.values())
        clients += clients[-1:] * (lanes * devices - len(chunk))
        arguments = (
            np.stack(own) if mapped else own[0]
            for own, mapped in zip(zip(*clients, strict=True), self._mapped, strict=True)
        )
        outputs = self._programs[lanes](np.arange(len(clients)) < len(chunk), *arguments)
        kept = list(map(np.asarray, outputs[terms:]))
        return list(chunk), outputs[:terms], [[k[i, ...] for k in kept] for i in range(len(chunk))]
