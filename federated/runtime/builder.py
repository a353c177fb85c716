"""Places Python functions within a federated computation that is being traced."""

from collections.abc import Callable
from typing import Any

import federated_language as fl

from federated import hooks, runtime, trees
from federated.runtime import type_trees
from federated.trees import Tree

#: A value at the server or at the clients, while a computation is traced.
Placed = Any


class Builder:
    """Keep it for as long as the computations that it helped to build."""

    def __init__(self) -> None:
        self._locals: list[Any] = []

    def local(self, function: Callable[..., Tree], *types: Tree, result: Tree = None) -> Any:
        make = runtime.local_computation(*types, result=result)
        self._locals.append(make(hooks.traced(function)))
        return self._locals[-1]

    def map(self, function: Callable[..., Tree], *placed: Placed, result: Tree = None) -> Placed:
        """Calls `function` where its arguments are."""
        local = self.local(function, *(v.type_signature.member for v in placed), result=result)
        return fl.federated_map(local, placed[0] if len(placed) == 1 else fl.federated_zip(placed))

    def result_type(self, function: Callable[..., Tree], *types: fl.Type) -> fl.Type:
        """Found by tracing with a length of 1 for each that is unknown."""

        def concrete(type_: fl.Type) -> Tree:
            leaves = type_trees.as_tree(type_)
            return trees.map_leaves(
                lambda t: fl.TensorType(t.dtype, [1 if n is None else n for n in t.shape]), leaves
            )

        return self.local(function, *map(concrete, types)).type_signature.result

    def stack(self, *placed: Placed) -> Placed:
        """The clients' values at the server, a row for each, and perhaps some rows of zeros."""
        return runtime.federated_stack(fl.federated_zip(placed), self.local)
