"""A computation, lowered to programs: one for each server stage and one for each client stage."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import federated_language as fl
import numpy as np
from keras import ops

from federated.runtime import layout, type_trees
from federated.runtime.backends import backend
from federated.runtime.cohort import MakeProgram, VectorizedClients
from federated.runtime.plan import Slot
from federated.runtime.stages import Stage, Stages, dynamic_positions, member, varies
from federated.trees import Tree
from federated.weights import Tensor
from tfgda.errors import InputError

#: Receives a client's position in the cohort and its parts of the result, as they come.
Sink = Callable[..., None]


def bind(value: Tree, type_: fl.Type, slots: Sequence[Slot]) -> dict[Slot, Any]:
    bound = {}
    for slot, leaf in zip(slots, type_trees.flatten(value, member(type_)), strict=True):
        # The common cases first: these tests are a good part of a small client's time.
        if isinstance(leaf, np.ndarray | int | float) or not ops.is_tensor(leaf):
            leaf, shape = np.asarray(leaf, slot.type.dtype), slot.type.shape
            if leaf.shape != shape and not fl.array_shape_is_compatible_with(leaf.shape, shape):
                raise InputError(f"Expected a tensor of type {slot.type}, got shape {leaf.shape}.")
        bound[slot] = leaf
    return bound


def _add_on_host(totals: Sequence[Tensor], terms: Sequence[Tensor]) -> Sequence[Tensor]:
    with np.errstate(over="ignore", invalid="ignore"):
        return list(map(np.add, map(np.asarray, totals), map(np.asarray, terms)))


class _Cohort:
    """The values of one call: those of the server, and those that each client holds."""

    def __init__(
        self, parts: Sequence[tuple[fl.Type, list[Slot]]], arguments: Sequence[Tree]
    ) -> None:
        self.shared: dict[Slot, Any] = {}
        self._lists = []
        for (type_, slots), value in zip(parts, arguments, strict=True):
            if varies(type_):
                self._lists.append((value, type_, slots))
            else:
                self.shared.update(bind(value, type_, slots))
        sizes = {len(value) for value, _, _ in self._lists}
        if len(sizes) > 1 or 0 in sizes:
            raise InputError(
                f"Every argument needs one value for each client; got lengths {sorted(sizes)}."
            )
        self.kept: list[dict[Slot, Any]] = [{} for _ in range(max(sizes, default=0))]

    def of_client(self, client: int) -> dict[Slot, Any]:
        known = {**self.shared, **self.kept[client]}
        for value, type_, slots in self._lists:
            known.update(bind(value[client], type_, slots))
        return known


class _LoweredStage:
    def __init__(self, stage: Stage, make_program: MakeProgram, kind: type, width: int) -> None:
        self._stage, self.has_client_work = stage, stage.has_client_work
        self._server = make_program(stage.server, dynamic_positions(stage.server_inputs))
        self._clients, vectorized = kind(stage, make_program, width), kind is VectorizedClients
        self._to_device = backend.to_all_devices if vectorized else backend.to_device
        count = len(stage.totals)
        add = make_program(lambda *t: [t[i] + t[count + i] for i in range(count)], ())
        # On a CPU, calling a program costs more than a small model's additions.
        on_device = vectorized or backend.accelerator()
        self._add = (lambda totals, terms: add(*totals, *terms)) if on_device else _add_on_host

    def run_server(self, cohort: _Cohort) -> None:
        stage = self._stage
        if stage.server_outputs:
            results = self._server(*(cohort.shared[slot] for slot in stage.server_inputs))
            cohort.shared.update(zip(stage.server_outputs, results, strict=True))

    def run_clients(self, cohort: _Cohort) -> Iterator[int]:
        """Yields each client when it is done. The aggregates are ready after the last."""
        stage = self._stage
        if not cohort.kept:
            raise InputError("The computation needs clients, but no argument is placed at them.")
        for slot in cohort.shared.keys() & stage.client_inputs:
            cohort.shared[slot] = self._to_device(cohort.shared[slot])
        known = map(cohort.of_client, range(len(cohort.kept)))
        totals: Sequence[Tensor] = ()
        running: list[Any] = [[cohort.shared[slot] for slot in fold.zero] for fold in stage.folds]
        stacks = {
            rows: np.zeros((layout.padded_size(len(cohort.kept)), *row.type.shape), row.type.dtype)
            for row, rows in stage.stacks
        }
        for clients, terms, kept in self._clients.run(
            ([client[slot] for slot in stage.client_inputs] for client in known), len(cohort.kept)
        ):
            totals = self._add(totals, terms) if totals else terms
            for client, outputs in zip(clients, kept, strict=True):
                cohort.kept[client].update(zip(stage.kept, outputs, strict=True))
                own = cohort.of_client(client) if stacks or stage.folds else {}
                for row, rows in stage.stacks:
                    stacks[rows][client] = own[row]
                # Uncompiled, because an accumulator may have a new shape each time.
                for index, fold in enumerate(stage.folds):
                    tensors = (*running[index], *(own[slot] for slot in fold.inputs))
                    running[index] = fold.accumulate(*map(backend.to_device, tensors))
                yield client
        cohort.shared.update(zip(stage.totals, map(self._to_device, totals), strict=True))
        cohort.shared.update({rows: self._to_device(stacks.pop(rows)) for rows in list(stacks)})
        for fold, tensors in zip(stage.folds, running, strict=True):
            cohort.shared.update(zip(fold.outputs, map(self._to_device, tensors), strict=True))


class Executable:
    """Call it with the computation's argument.

    Args:
        computation: a federated computation.
        make_program: lowers a stage.
        clients: the class of `cohort` that runs a client stage.
        width: how many clients are at work at once.
    """

    def __init__(
        self, computation: fl.Computation, make_program: MakeProgram, clients: type, width: int
    ) -> None:
        stages = Stages(computation)
        self._signature, self._parameters = stages.signature, stages.parameters
        self._results = stages.results
        self._phases = [_LoweredStage(s, make_program, clients, width) for s in stages.in_order]
        self._last_with_clients = next((p for p in self._phases[::-1] if p.has_client_work), None)
        # A client's result can leave early, unless it repeats a value of the server's.
        own = [slot for type_, slots in self._results if varies(type_) for slot in slots]
        self._streams = all(slot.per_client for slot in own)

    def __call__(self, argument: Tree, sink: Sink | None = None) -> Tree:
        """With a `sink`, the result's values at the clients go there and their lists stay empty."""
        parameter = self._signature.parameter
        cohort = _Cohort(
            self._parameters, [] if parameter is None else type_trees.flatten(argument, parameter)
        )
        own = [(type_, slots) for type_, slots in self._results if varies(type_)]
        lists: list[list[Tree]] = [[] for _ in own]
        waiting = dict.fromkeys(range(len(cohort.kept)) if own else ())

        def deliver(client: int) -> None:
            known = cohort.kept[client]
            if any(slot not in known for _, slots in own for slot in slots):
                known = cohort.of_client(client)
            parts = [type_trees.unflatten((known[s] for s in slots), t.member) for t, slots in own]
            cohort.kept[client].clear()
            del waiting[client]
            if sink:
                sink(client, *parts)
            else:
                for collected, part in zip(lists, parts, strict=True):
                    collected.append(part)

        for phase in self._phases:
            phase.run_server(cohort)
            for client in phase.run_clients(cohort) if phase.has_client_work else ():
                if own and self._streams and phase is self._last_with_clients:
                    deliver(client)
        for client in list(waiting):
            deliver(client)
        collected = iter(lists)
        results = (
            next(collected)
            if varies(type_)
            else type_trees.unflatten((cohort.shared[slot] for slot in slots), member(type_))
            for type_, slots in self._results
        )
        return type_trees.unflatten(results, self._signature.result)
