"""A plan, lowered to programs: one for each server stage and one for each client stage."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import federated_language as fl
import numpy as np
from keras import ops

from federated.runtime import values
from federated.runtime.backend_interface import FlatFunction
from federated.runtime.backends import backend
from federated.runtime.cohort import ThreadedStage, VectorizedStage, dynamic_positions
from federated.runtime.plan import Phase, Plan, Slot, Step, run_steps
from federated.runtime.programs import Program
from federated.trees import Tree
from federated.weights import Tensor
from tfgda.errors import InputError

#: Receives a client's position in the cohort and its parts of the result, as they come.
Sink = Callable[..., None]
MakeProgram = Callable[[FlatFunction, Sequence[int]], Program]


def _inputs(steps: Sequence[Step], outputs: Sequence[Slot]) -> list[Slot]:
    made = {slot for step in steps for slot in step.outputs}
    read = itertools.chain(*(step.inputs for step in steps), outputs)
    return [slot for slot in dict.fromkeys(read) if slot not in made]


def _reads(phase: Phase) -> Iterator[Slot]:
    """What the client stage and the aggregations of a phase read."""
    yield from _inputs(phase.client, [term for term, _ in phase.sums])
    for fold in phase.folds:
        yield from (*fold.zero, *fold.inputs)


def _varies(type_: fl.Type) -> bool:
    return isinstance(type_, fl.FederatedType) and not type_.all_equal


def _member(type_: fl.Type) -> fl.Type:
    return type_.member if isinstance(type_, fl.FederatedType) else type_


def _parts(type_: fl.Type, slots: Sequence[Slot]) -> list[tuple[fl.Type, list[Slot]]]:
    """Each placed value or unplaced tensor within `type_`, with its slots."""
    rest = iter(slots)
    return [
        (part, list(itertools.islice(rest, len(values.leaf_types(_member(part))))))
        for part in values.leaf_types(type_)
    ]


def _bind(value: Tree, type_: fl.Type, slots: Sequence[Slot]) -> dict[Slot, Any]:
    bound = {}
    for slot, leaf in zip(slots, values.flatten(value, _member(type_)), strict=True):
        if not ops.is_tensor(leaf):
            leaf = np.asarray(leaf, slot.type.dtype)
            if not fl.array_shape_is_compatible_with(leaf.shape, slot.type.shape):
                raise InputError(f"Expected a tensor of type {slot.type}, got shape {leaf.shape}.")
        bound[slot] = leaf
    return bound


class _Cohort:
    """The values of one call: those of the server, and those that each client holds."""

    def __init__(
        self, parts: Sequence[tuple[fl.Type, list[Slot]]], arguments: Sequence[Tree]
    ) -> None:
        self.shared: dict[Slot, Any] = {}
        self._lists = []
        for (type_, slots), value in zip(parts, arguments, strict=True):
            if _varies(type_):
                self._lists.append((value, type_, slots))
            else:
                self.shared.update(_bind(value, type_, slots))
        sizes = {len(value) for value, _, _ in self._lists}
        if len(sizes) > 1 or 0 in sizes:
            raise InputError(
                f"Every argument needs one value for each client; got lengths {sorted(sizes)}."
            )
        self.kept: list[dict[Slot, Any]] = [{} for _ in range(max(sizes, default=0))]

    def of_client(self, client: int) -> dict[Slot, Any]:
        known = {**self.shared, **self.kept[client]}
        for value, type_, slots in self._lists:
            known.update(_bind(value[client], type_, slots))
        return known


class _LoweredPhase:
    def __init__(
        self, phase: Phase, wanted: set[Slot], make_program: MakeProgram, stage: Callable[..., Any]
    ) -> None:
        """`wanted` holds the slots that later phases or the result read."""
        self._phase = phase
        needed = wanted.union(_reads(phase))
        self._server_outputs = [s for step in phase.server for s in step.outputs if s in needed]
        self._server_inputs = _inputs(phase.server, ())
        self._server = make_program(
            run_steps(phase.server, self._server_inputs, self._server_outputs),
            dynamic_positions(self._server_inputs),
        )
        terms = [term for term, _ in phase.sums]
        needed = wanted.union(*(fold.inputs for fold in phase.folds))
        self._kept = [slot for step in phase.client for slot in step.outputs if slot in needed]
        self._client_inputs = _inputs(phase.client, terms)
        function = run_steps(phase.client, self._client_inputs, terms + self._kept)
        self._clients = stage(function, self._client_inputs, len(terms))
        count = len(terms)
        self._add = make_program(lambda *t: [t[i] + t[count + i] for i in range(count)], ())
        self.has_client_work = bool(terms or self._kept or phase.folds)

    def run_server(self, cohort: _Cohort) -> None:
        if self._server_outputs:
            results = self._server(*(cohort.shared[slot] for slot in self._server_inputs))
            cohort.shared.update(zip(self._server_outputs, results, strict=True))

    def run_clients(self, cohort: _Cohort) -> Iterator[int]:
        """Yields each client when it is done. The aggregates are ready after the last."""
        if not cohort.kept:
            raise InputError("The computation needs clients, but no argument is placed at them.")
        for slot in cohort.shared.keys() & self._client_inputs:
            cohort.shared[slot] = backend.to_device(cohort.shared[slot])
        known = map(cohort.of_client, range(len(cohort.kept)))
        totals: Sequence[Tensor] = ()
        folds = self._phase.folds
        running: list[Any] = [[cohort.shared[slot] for slot in fold.zero] for fold in folds]
        for clients, terms, kept in self._clients.run(
            [client[slot] for slot in self._client_inputs] for client in known
        ):
            totals = self._add(*totals, *terms) if totals else terms
            for client, outputs in zip(clients, kept, strict=True):
                cohort.kept[client].update(zip(self._kept, outputs, strict=True))
                # Uncompiled, because an accumulator that concatenates has a new shape each time.
                for index, fold in enumerate(folds):
                    own = cohort.of_client(client)
                    tensors = (*running[index], *(own[slot] for slot in fold.inputs))
                    running[index] = fold.accumulate(*map(backend.to_device, tensors))
                yield client
        cohort.shared.update(zip((total for _, total in self._phase.sums), totals, strict=True))
        for fold, tensors in zip(folds, running, strict=True):
            cohort.shared.update(zip(fold.outputs, tensors, strict=True))


class Executable:
    """Call it with the computation's argument.

    Args:
        computation: a federated computation.
        lowering: one of the backend's `lowerings`.
        width: how many clients are at work at once.
    """

    def __init__(self, computation: fl.Computation, lowering: str, width: int) -> None:
        plan = Plan(computation)
        self._signature = computation.type_signature
        parameter = self._signature.parameter
        self._parameters = [] if parameter is None else _parts(parameter, plan.parameter)
        self._results = _parts(self._signature.result, plan.result)
        self.programs: list[Program] = []

        def make_program(function: FlatFunction, dynamic: Sequence[int]) -> Program:
            self.programs.append(Program(function, lowering, dynamic))
            return self.programs[-1]

        def stage(function: FlatFunction, inputs: Sequence[Slot], terms: int) -> Any:
            kind = VectorizedStage if lowering == "vmap" else ThreadedStage
            return kind(function, inputs, terms, make_program, width)

        self._phases: list[_LoweredPhase] = []
        wanted = set(plan.result)
        for phase in reversed(plan.phases):
            self._phases.insert(0, _LoweredPhase(phase, wanted, make_program, stage))
            wanted = wanted.union(_reads(phase), _inputs(phase.server, ()))
        self._last_with_clients = next((p for p in self._phases[::-1] if p.has_client_work), None)
        # A client's result can leave early, unless it repeats a value of the server's.
        own = [slot for type_, slots in self._results if _varies(type_) for slot in slots]
        self._streams = all(slot.per_client for slot in own)

    def __call__(self, argument: Tree, sink: Sink | None = None) -> Tree:
        """With a `sink`, the result's values at the clients go there and their lists stay empty."""
        parameter = self._signature.parameter
        cohort = _Cohort(
            self._parameters, [] if parameter is None else values.flatten(argument, parameter)
        )
        own = [(type_, slots) for type_, slots in self._results if _varies(type_)]
        lists: list[list[Tree]] = [[] for _ in own]
        waiting = dict.fromkeys(range(len(cohort.kept)) if own else ())

        def deliver(client: int) -> None:
            known = cohort.kept[client]
            if any(slot not in known for _, slots in own for slot in slots):
                known = cohort.of_client(client)
            parts = [values.unflatten((known[s] for s in slots), t.member) for t, slots in own]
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
            if _varies(type_)
            else values.unflatten((cohort.shared[slot] for slot in slots), _member(type_))
            for type_, slots in self._results
        )
        return values.unflatten(results, self._signature.result)
