"""A plan's phases as functions, with the slots that each reads and writes."""

import itertools
from collections.abc import Iterator, Sequence

import federated_language as fl

from federated.runtime import type_trees
from federated.runtime.plan import Phase, Plan, Slot, Step, run_steps


def varies(type_: fl.Type) -> bool:
    return isinstance(type_, fl.FederatedType) and not type_.all_equal


def member(type_: fl.Type) -> fl.Type:
    return type_.member if isinstance(type_, fl.FederatedType) else type_


def dynamic_positions(slots: Sequence[Slot]) -> list[int]:
    return [index for index, slot in enumerate(slots) if None in slot.type.shape]


def is_stacked(slot: Slot) -> bool:
    """Tensors of unknown size, the data, never are: clients that run together share them."""
    return slot.per_client and None not in slot.type.shape


def _inputs(steps: Sequence[Step], outputs: Sequence[Slot]) -> list[Slot]:
    made = {slot for step in steps for slot in step.outputs}
    read = itertools.chain(*(step.inputs for step in steps), outputs)
    return [slot for slot in dict.fromkeys(read) if slot not in made]


def _reads(phase: Phase) -> Iterator[Slot]:
    """What the client stage and the aggregations of a phase read."""
    yield from _inputs(phase.client, [term for term, _ in phase.sums])
    yield from (row for row, _ in phase.stacks)
    for fold in phase.folds:
        yield from (*fold.zero, *fold.inputs)


def _parts(type_: fl.Type, slots: Sequence[Slot]) -> list[tuple[fl.Type, list[Slot]]]:
    """Each placed value or unplaced tensor within `type_`, with its slots."""
    rest = iter(slots)
    return [
        (part, list(itertools.islice(rest, len(type_trees.leaf_types(member(part))))))
        for part in type_trees.leaf_types(type_)
    ]


class Stage:
    """`client` returns a term for each of the `totals`, and then the tensors that are `kept`."""

    def __init__(self, phase: Phase, wanted: set[Slot]) -> None:
        """`wanted` holds the slots that later phases or the result read."""
        needed = wanted.union(_reads(phase))
        self.server_inputs = _inputs(phase.server, ())
        self.server_outputs = [s for step in phase.server for s in step.outputs if s in needed]
        self.server = run_steps(phase.server, self.server_inputs, self.server_outputs)
        terms, self.folds = [term for term, _ in phase.sums], phase.folds
        self.totals = [total for _, total in phase.sums]
        self.stacks = phase.stacks
        needed = wanted.union(dict(phase.stacks), *(fold.inputs for fold in phase.folds))
        self.kept = [slot for step in phase.client for slot in step.outputs if slot in needed]
        self.client_inputs = _inputs(phase.client, terms)
        self.client = run_steps(phase.client, self.client_inputs, terms + self.kept)
        self.has_client_work = bool(terms or self.kept or phase.folds or phase.stacks)


class Stages:
    """`parameters` and `results` pair each value in the computation's types with its slots."""

    def __init__(self, computation: fl.Computation) -> None:
        plan, self.signature = Plan(computation), computation.type_signature
        parameter = self.signature.parameter
        self.parameters = [] if parameter is None else _parts(parameter, plan.parameter)
        self.results = _parts(self.signature.result, plan.result)
        self.in_order: list[Stage] = []
        wanted = set(plan.result)
        for phase in reversed(plan.phases):
            self.in_order.insert(0, Stage(phase, wanted))
            wanted = wanted.union(_reads(phase), self.in_order[0].server_inputs)
