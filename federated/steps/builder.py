"""Places Python functions within a federated computation that is being traced."""

from collections.abc import Callable
from typing import Any

import federated_language as fl

from federated import runtime
from federated.trees import Tree


class Builder:
    """Keep it for as long as the computations that it helped to build."""

    def __init__(self) -> None:
        self._locals: list[Any] = []

    def local(self, function: Callable[..., Tree], *types: Tree, result: Tree = None) -> Any:
        self._locals.append(runtime.local_computation(*types, result=result)(function))
        return self._locals[-1]

    def map(self, function: Callable[..., Tree], *placed: Any, result: Tree = None) -> Any:
        """Calls `function` where its arguments are."""
        local = self.local(function, *(v.type_signature.member for v in placed), result=result)
        return fl.federated_map(local, placed[0] if len(placed) == 1 else fl.federated_zip(placed))

    def stack(self, *placed: Any) -> Any:
        """The clients' values at the server, a row for each, and perhaps some rows of zeros."""
        return runtime.federated_stack(fl.federated_zip(placed), self.local)
