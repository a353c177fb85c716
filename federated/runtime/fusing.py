"""A whole federated computation as one function, to be traced within a larger program."""

from collections.abc import Callable

import federated_language as fl
from keras import ops

from federated.runtime import type_trees
from federated.runtime.backends import backend
from federated.runtime.plan import Slot
from federated.runtime.stages import Stages, is_stacked, member
from federated.trees import Tree
from federated.weights import Tensor


def as_function(computation: fl.Computation, lanes: int) -> Callable[[Tensor, Tree], Tree]:
    """It takes a mask of real clients and the argument. Values at the clients are stacked.

    The computation must aggregate by sums, means and `federated_stack` alone.
    """
    stages = Stages(computation)

    def run(real: Tensor, argument: Tree) -> Tree:
        known: dict[Slot, Tensor] = {}
        parts = type_trees.flatten(argument, stages.signature.parameter)
        for (type_, slots), value in zip(stages.parameters, parts, strict=True):
            known.update(zip(slots, type_trees.flatten(value, member(type_)), strict=True))
        for stage in stages.in_order:
            outputs = stage.server(*(known[slot] for slot in stage.server_inputs))
            known.update(zip(stage.server_outputs, outputs, strict=True))
            if stage.has_client_work:
                mapped = list(map(is_stacked, stage.client_inputs))
                clients = backend.over_clients(stage.client, mapped, len(stage.totals), lanes)
                outputs = clients(real, *(known[slot] for slot in stage.client_inputs))
                known.update(zip(stage.totals + stage.kept, outputs, strict=True))
            for row, rows in stage.stacks:
                mask = ops.reshape(real, (-1, *[1] * len(row.type.shape)))
                known[rows] = ops.where(mask, known[row], ops.zeros_like(known[row]))
        results = (
            type_trees.unflatten((known[slot] for slot in slots), member(type_))
            for type_, slots in stages.results
        )
        return type_trees.unflatten(results, stages.signature.result)

    return run
