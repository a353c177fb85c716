"""A round's computation, cut where it passes from one machine to another.

Each side builds the same computation, and so finds the same slots in the same order.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import federated_language as fl
import numpy as np

from federated.runtime import layout, type_trees
from federated.runtime.context import Runtime
from federated.runtime.executable import bind
from federated.runtime.plan import Slot
from federated.runtime.stages import Stages, dynamic_positions, member, varies
from federated.trees import Tree
from tfgda.errors import InputError

Known = dict[Slot, Any]
Arrays = list[np.ndarray]


class Answer(NamedTuple):
    """A client's."""

    terms: Arrays  # of which the server needs only the sums
    rows: Arrays  # which a rule such as the median needs from each
    results: list[Tree]  # its parts of the computation's result


def _arrays(tensors: Sequence[Any]) -> Arrays:
    return list(map(np.asarray, tensors))


class Halves:
    """The parameters that are placed at the server come first, and then those that all hold."""

    def __init__(self, computation: fl.Computation, runtime: Runtime) -> None:
        self._stages, self._runtime = Stages(computation), runtime
        phases = self._stages.in_order
        working = [at for at, one in enumerate(phases) if one.has_client_work]
        if len(working) != 1 or phases[working[0]].folds:
            raise InputError("Separate machines take one exchange a round. Drop the aggregator.")
        self._cut, self._stage = working[0] + 1, phases[working[0]]
        self._servers = [
            runtime.of_settings(one.server, dynamic_positions(one.server_inputs)) for one in phases
        ]
        self._client = runtime.of_settings(
            self._stage.client, dynamic_positions(self._stage.client_inputs)
        )
        self._at_clients = [
            part for part in self._stages.parameters if part[0].placement is fl.CLIENTS
        ]
        held = {slot for _, slots in self._at_clients for slot in slots}
        self._sent = [slot for slot in self._stage.client_inputs if slot not in held]

    @property
    def forms(self) -> tuple[Arrays, Arrays, Arrays]:
        """Zeros like a download, like an answer's terms, and like its rows."""
        parts = self._sent, self._stage.totals, [row for row, _ in self._stage.stacks]
        download, terms, rows = (
            [np.zeros(s.type.shape, s.type.dtype) for s in one] for one in parts
        )
        return download, terms, rows

    def _run(self, known: Known, phases: slice) -> None:
        for stage, program in list(zip(self._stages.in_order, self._servers, strict=True))[phases]:
            if stage.server_outputs:
                results = program(*(known[slot] for slot in stage.server_inputs))
                known.update(zip(stage.server_outputs, results, strict=True))

    def begin(self, *shared: Tree) -> tuple[Known, Arrays]:
        """Takes the arguments that do not vary by client. Also gives what each client downloads."""
        known: Known = {}
        for (type_, slots), value in zip(self._stages.parameters, shared, strict=False):
            known |= bind(value, type_, slots)
        self._run(known, slice(self._cut))
        return known, _arrays([known[slot] for slot in self._sent])

    def answer(self, download: Arrays, *held: Tree) -> Answer:
        """Takes one client's arguments that are placed at the clients."""
        stage = self._stage
        known: Known = dict(zip(self._sent, download, strict=True))
        for (type_, slots), value in zip(self._at_clients, held, strict=True):
            known |= bind(value, type_, slots)
        outputs = self._client(*(known[slot] for slot in stage.client_inputs))
        known.update(zip(stage.kept, outputs[len(stage.totals) :], strict=True))
        results = [self._result(known, *part) for part in self._stages.results if varies(part[0])]
        rows = [known[row] for row, _ in stage.stacks]
        return Answer(_arrays(outputs[: len(stage.totals)]), _arrays(rows), results)

    def finish(self, known: Known, totals: Arrays, rows: Sequence[Arrays]) -> list[Tree]:
        """Takes each client's `rows`. Gives the parts of the result that are at the server."""
        to_device = self._runtime.to_device
        known = known | dict(zip(self._stage.totals, map(to_device, totals), strict=True))
        for at, (row, stacked) in enumerate(self._stage.stacks):
            stack = np.zeros(
                (layout.padded_size(max(len(rows), 1)), *row.type.shape), row.type.dtype
            )
            for client, own in enumerate(rows):
                stack[client] = own[at]
            known[stacked] = to_device(stack)
        self._run(known, slice(self._cut, None))
        return [self._result(known, *part) for part in self._stages.results if not varies(part[0])]

    @staticmethod
    def _result(known: Known, type_: fl.Type, slots: Sequence[Slot]) -> Tree:
        return type_trees.unflatten((known[slot] for slot in slots), member(type_))
