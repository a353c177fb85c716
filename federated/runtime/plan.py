"""Walks a federated computation once, and orders its work into server and client stages.

Tensors become slots. Zips, selections and broadcasts only regroup slots, so they cost
nothing at run time. What remains are calls of local functions and the aggregations between them.
"""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import federated_language as fl
import numpy as np
from keras import ops

from federated import trees
from federated.runtime import local, stacking, type_trees
from federated.runtime.backend_interface import FlatFunction
from federated.trees import Tree
from federated.weights import Tensor
from tfgda.errors import InputError


@dataclasses.dataclass(frozen=True, eq=False)
class Slot:
    """A tensor: one for each client, or one for all. It is known from phase `phase` on."""

    type: fl.TensorType
    per_client: bool
    phase: int


@dataclasses.dataclass(frozen=True)
class Step:
    function: FlatFunction
    inputs: Sequence[Slot]
    outputs: Sequence[Slot]


@dataclasses.dataclass(frozen=True)
class Fold:
    """A `federated_aggregate`: `accumulate` takes the running value, then a client's."""

    accumulate: FlatFunction
    zero: Sequence[Slot]
    inputs: Sequence[Slot]
    outputs: Sequence[Slot]


@dataclasses.dataclass
class Phase:
    """The server's steps, then each client's, then the aggregations that the next phase reads."""

    server: list[Step] = dataclasses.field(default_factory=list)
    client: list[Step] = dataclasses.field(default_factory=list)
    sums: list[tuple[Slot, Slot]] = dataclasses.field(default_factory=list)  # (term, total)
    stacks: list[tuple[Slot, Slot]] = dataclasses.field(default_factory=list)  # (row, rows)
    folds: list[Fold] = dataclasses.field(default_factory=list)


def run_steps(
    steps: Sequence[Step], inputs: Sequence[Slot], outputs: Sequence[Slot]
) -> FlatFunction:
    """The steps as one function."""

    def run(*tensors: Tensor) -> list[Tensor]:
        known = dict(zip(inputs, tensors, strict=True))
        for step in steps:
            results = step.function(*(known[slot] for slot in step.inputs))
            known.update(zip(step.outputs, results, strict=True))
        return [known[slot] for slot in outputs]

    return run


def _nest(type_: fl.Type, make_leaf: Callable[[fl.TensorType, bool], Any], varies: bool) -> Tree:
    if isinstance(type_, fl.FederatedType):
        return _nest(type_.member, make_leaf, not type_.all_equal)
    if isinstance(type_, fl.StructType):
        return tuple(_nest(child, make_leaf, varies) for child in type_)
    if not isinstance(type_, fl.TensorType):
        raise InputError(f"This runtime has no values of type {type_}: use tensors and structs.")
    return make_leaf(type_, varies)


class Plan:
    """`parameter` and `result` list the slots of the computation's types, leaf by leaf."""

    def __init__(self, computation: fl.Computation) -> None:
        self.phases = [Phase()]
        function = self._evaluate(computation.to_proto(), {})
        parameter_type, argument = computation.type_signature.parameter, None
        if parameter_type is not None:
            argument = _nest(parameter_type, lambda t, varies: Slot(t, varies, 0), False)
        self.parameter: list[Slot] = trees.leaves(argument)
        self.result: list[Slot] = trees.leaves(function(argument))

    def _evaluate(self, node: Any, scope: dict[str, Tree]) -> Tree:
        """Returns nested tuples of slots, or a Python function of such tuples.

        It reads the proto, since building blocks would parse the type of every node, for seconds.
        """
        kind = node.WhichOneof("computation")
        own = getattr(node, kind)
        match kind:
            case "reference":
                return scope[own.name]
            case "selection":
                return self._evaluate(own.source, scope)[own.index]
            case "struct":
                return tuple(self._evaluate(child.value, scope) for child in own.element)
            case "block":
                for entry in own.local:
                    scope = {**scope, entry.name: self._evaluate(entry.value, scope)}
                return self._evaluate(own.result, scope)
            case "lambda":
                return lambda arg: self._evaluate(own.result, {**scope, own.parameter_name: arg})
            case "call":
                argument = self._evaluate(own.argument, scope) if own.HasField("argument") else None
                return self._evaluate(own.function, scope)(argument)
            case "literal":
                block = fl.framework.Literal.from_proto(node)
                constant = functools.partial(
                    ops.array, block.value, block.type_signature.dtype.name
                )
                return self._call(lambda: [constant()], block.type_signature, None)
            case "tensorflow" | "xla":
                function: Any = local.function_of(node)
                return functools.partial(self._call, function, function.result_type)
            case "intrinsic":
                return self._intrinsic(node)
        raise InputError(f"This runtime cannot execute {kind.capitalize()} nodes.")

    def _intrinsic(self, node: Any) -> Callable[[Tree], Tree]:
        match node.intrinsic.uri.removeprefix("federated_"):
            case "broadcast" | "zip_at_clients" | "zip_at_server":
                return lambda value: value
            case "value_at_clients" | "value_at_server":
                return lambda value: value
            case "map" | "map_all_equal" | "apply":
                return lambda arg: arg[0](arg[1])
            case "eval_at_clients" | "eval_at_server":
                return lambda function: function(None)
            case "sum":
                return self._sum
            case "secure_sum":
                return lambda arg: self._sum(arg[0])
            case "mean":
                one = fl.TensorType(np.float32)
                return lambda value: self._mean(
                    value, self._call(lambda: [ops.ones((), "float32")], one, None)
                )
            case "weighted_mean":
                return lambda arg: self._mean(*arg)
            case "aggregate":
                running = fl.Type.from_proto(node.type).parameter[2].result
                return lambda arg: self._aggregate(running, *arg)
        raise InputError(
            f"This runtime has no {node.intrinsic.uri}. Write it with federated_aggregate or "
            "federated_sum."
        )

    def _phase(self, index: int) -> Phase:
        self.phases += [Phase() for _ in range(index + 1 - len(self.phases))]
        return self.phases[index]

    def _call(self, function: FlatFunction, result: fl.Type, argument: Tree) -> Tree:
        """Schedules a step as early as its inputs allow; once only, unless they vary by client."""
        inputs = trees.leaves(argument)
        per_client = any(slot.per_client for slot in inputs)
        index = max((slot.phase for slot in inputs), default=0)
        outputs = _nest(result, lambda t, _: Slot(t, per_client, index), per_client)
        phase = self._phase(index)
        (phase.client if per_client else phase.server).append(
            Step(function, inputs, trees.leaves(outputs))
        )
        return outputs

    def _sum(self, value: Tree) -> Tree:
        # One phase for the whole value, so that no term must be kept for a later one.
        index = max((slot.phase for slot in trees.leaves(value)), default=0)
        totals = trees.map_leaves(lambda slot: Slot(slot.type, False, index + 1), value)
        self._phase(index).sums += zip(trees.leaves(value), trees.leaves(totals), strict=True)
        return totals

    def _mean(self, value: Tree, weight: Slot) -> Tree:
        def scale(operation: Callable[[Tensor, Tensor], Tensor], tree: Tree, by: Slot) -> Tree:
            def function(factor: Tensor, *tensors: Tensor) -> list[Tensor]:
                return [operation(tensor, ops.cast(factor, tensor.dtype)) for tensor in tensors]

            result = type_trees.type_of(trees.map_leaves(lambda slot: slot.type, tree))
            return self._call(function, result, (by, tree))

        total, total_weight = self._sum((scale(ops.multiply, value, weight), weight))
        return scale(ops.divide, total, total_weight)

    def _aggregate(
        self, running_type: fl.Type, value: Tree, zero: Tree, accumulate: Any, _: Any, report: Any
    ) -> Tree:
        # Clients are folded in turn, so there is never anything to merge.
        index = max(slot.phase for slot in trees.leaves((value, zero)))
        running = _nest(running_type, lambda t, _: Slot(t, False, 0), False)
        term = trees.map_leaves(lambda slot: Slot(slot.type, False, 0), value)
        outer, self.phases = self.phases, [Phase()]
        accumulated = trees.leaves(accumulate((running, term)))
        steps, self.phases = self.phases[0].server, outer
        total = trees.map_leaves(lambda slot: Slot(slot.type, False, index + 1), running)
        if len(steps) == 1 and stacking.only_appends(steps[0].function):
            self._phase(index).stacks += zip(trees.leaves(value), trees.leaves(total), strict=True)
        else:
            function = run_steps(steps, trees.leaves((running, term)), accumulated)
            fold = Fold(function, *map(trees.leaves, (zero, value, total)))
            self._phase(index).folds.append(fold)
        return report(total)
