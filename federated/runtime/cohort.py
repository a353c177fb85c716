"""Runs one client stage over a cohort: in chunks, on threads or vectorized, summing as it goes."""

import collections
import concurrent.futures
import functools
import math
import operator
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np
from keras import ops

from federated.runtime import layout
from federated.runtime.backend_interface import FlatFunction
from federated.runtime.backends import backend
from federated.runtime.stages import Stage, dynamic_positions, is_stacked
from federated.weights import Tensor

#: Of a chunk: its clients, the sums of their terms, and each one's other outputs.
Chunk = tuple[Sequence[int], Sequence[Tensor], Sequence[Sequence[Tensor]]]
#: Lowers a function, given the positions of its arguments of varying shape.
MakeProgram = Callable[[FlatFunction, Sequence[int]], FlatFunction]
#: Those of the client stage, client by client.
Arguments = Iterable[Sequence[Any]]

_T = TypeVar("_T")
_GROUP, _LEAST_GROUPS = 16, 8


@functools.cache
def _pool(threads: int) -> concurrent.futures.ThreadPoolExecutor:
    return concurrent.futures.ThreadPoolExecutor(threads, thread_name_prefix="client")


def _in_order(function: Callable[[_T], Chunk], jobs: Iterable[_T], width: int) -> Iterator[Chunk]:
    """A fixed order keeps the rounding of sums independent of the threads' timing."""
    if width == 1:
        yield from map(function, jobs)
        return
    pending: collections.deque[concurrent.futures.Future[Chunk]] = collections.deque()
    try:
        for job in jobs:
            pending.append(_pool(width).submit(function, job))
            # A queue of twice the width keeps the threads busy while results are summed.
            if len(pending) > 2 * width:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        for future in pending:
            future.cancel()


def _chunks(arguments: Arguments, size: int, stage: Stage) -> Iterator[dict[int, Sequence[Any]]]:
    """Each holds clients that share their tensors of unknown size."""
    chunk, dynamic = dict[int, Sequence[Any]](), dynamic_positions(stage.client_inputs)
    for client, values in enumerate(arguments):
        first = next(iter(chunk.values()), values)
        if len(chunk) == size or any(first[i] is not values[i] for i in dynamic):
            yield chunk
            chunk = {}
        chunk[client] = values
    yield chunk


def _stacked(chunk: dict[int, Sequence[Any]], rows: int, stage: Stage) -> Iterator[Any]:
    clients = list(chunk.values())
    columns = zip(*clients, *clients[-1:] * (rows - len(clients)), strict=True)
    for own, slot in zip(columns, stage.client_inputs, strict=True):
        yield np.array(own) if is_stacked(slot) else own[0]


def _unstacked(chunk: Collection[int], outputs: Sequence[Tensor], terms: int) -> Chunk:
    kept = list(map(np.asarray, outputs[terms:]))
    return list(chunk), outputs[:terms], [[k[i, ...] for k in kept] for i in range(len(chunk))]


class ThreadedClients:
    """One program for a client, run for `width` clients at once. Best on a CPU."""

    def __init__(self, stage: Stage, make_program: MakeProgram, width: int) -> None:
        self._program = make_program(stage.client, dynamic_positions(stage.client_inputs))
        self._terms, self._width = len(stage.totals), width

    def run(self, arguments: Arguments, count: int) -> Iterator[Chunk]:
        return _in_order(self._run_client, enumerate(arguments), self._width)

    def _run_client(self, job: tuple[int, Sequence[Any]]) -> Chunk:
        outputs = self._program(*job[1])
        return [job[0]], outputs[: self._terms], [outputs[self._terms :]]


def _in_turn(stage: Stage, count: Tensor, *arguments: Tensor) -> Sequence[Tensor]:
    """The sums of the first `count` clients' terms, and their other outputs stacked."""
    terms = len(stage.totals)

    def turn(client: Tensor, *so_far: Tensor) -> list[Tensor]:
        pairs = zip(arguments, map(is_stacked, stage.client_inputs), strict=True)
        outputs = stage.client(*(ops.take(a, client, axis=0) if own else a for a, own in pairs))
        stacks = (
            ops.slice_update(stack, ops.stack([client, *[client * 0] * len(row.shape)]), row[None])
            for stack, row in zip(so_far[terms:], outputs[terms:], strict=True)
        )
        return [client + 1, *map(operator.add, so_far[:terms], outputs), *stacks]

    totals = (ops.zeros(slot.type.shape, slot.type.dtype.name) for slot in stage.totals)
    stacks = (ops.zeros((_GROUP, *slot.type.shape), slot.type.dtype.name) for slot in stage.kept)
    first = ops.zeros((), "int32"), *totals, *stacks
    return backend.while_loop(lambda client, *_: client < count, turn, first)[1:]


class GroupedClients:
    """One program for a few clients in turn, where a call would cost more than a client's work."""

    def __init__(self, stage: Stage, make_program: MakeProgram, width: int) -> None:
        dynamic = [1 + index for index in dynamic_positions(stage.client_inputs)]
        self._program = make_program(functools.partial(_in_turn, stage), dynamic)
        self._stage, self._width = stage, width

    def run(self, arguments: Arguments, count: int) -> Iterator[Chunk]:
        # Whatever the width, since the groups decide how sums are rounded.
        size = min(_GROUP, math.ceil(count / _LEAST_GROUPS))
        return _in_order(self._run_chunk, _chunks(arguments, size, self._stage), self._width)

    def _run_chunk(self, chunk: dict[int, Sequence[Any]]) -> Chunk:
        arguments = np.array(len(chunk), "int32"), *_stacked(chunk, _GROUP, self._stage)
        return _unstacked(chunk, self._program(*arguments), len(self._stage.totals))


class VectorizedClients:
    """One program for a chunk of up to `width` clients, on all devices. Best on a GPU."""

    def __init__(self, stage: Stage, make_program: MakeProgram, width: int) -> None:
        self._stage, self._make_program, self._width = stage, make_program, width
        self._dynamic = dynamic_positions(stage.client_inputs)
        self._mapped = list(map(is_stacked, stage.client_inputs))
        self._programs: dict[int, FlatFunction] = {}

    def run(self, arguments: Arguments, count: int) -> Iterator[Chunk]:
        return map(self._run_chunk, _chunks(arguments, self._width, self._stage))

    def _run_chunk(self, chunk: dict[int, Sequence[Any]]) -> Chunk:
        devices, terms = backend.devices(), len(self._stage.totals)
        lanes = min(layout.padded_size(-(-len(chunk) // devices)), -(-self._width // devices))
        if lanes not in self._programs:
            function = backend.over_clients(self._stage.client, self._mapped, terms, lanes)
            self._programs[lanes] = self._make_program(function, [1 + i for i in self._dynamic])
        real = np.arange(lanes * devices) < len(chunk)
        outputs = self._programs[lanes](real, *_stacked(chunk, len(real), self._stage))
        return _unstacked(chunk, outputs, terms)
