"""A function of tensors, lowered once for each shape that it meets."""

import threading
from collections.abc import Sequence
from typing import Any

from federated.runtime import layer_forms
from federated.runtime.backend_interface import FlatFunction
from federated.runtime.backends import backend
from federated.weights import Tensor

# Tracing swaps methods on a model's layers, so two threads must not trace at once.
_TRACING = threading.RLock()


class Program:
    """Call it as the function.

    Args:
        function: what to run.
        lowering: one of the backend's `lowerings`.
        dynamic: the positions of the arguments whose shapes may change between calls.
    """

    def __init__(self, function: FlatFunction, lowering: str, dynamic: Sequence[int] = ()) -> None:
        self._function, self._lowering, self._dynamic = function, lowering, dynamic
        self.lowered: dict[tuple[Any, ...], FlatFunction] = {}

    def __call__(self, *arguments: Any) -> Sequence[Tensor]:
        shapes = tuple(tuple(arguments[index].shape) for index in self._dynamic)
        if shapes in self.lowered:
            return self.lowered[shapes](*arguments)
        with _TRACING:
            if shapes not in self.lowered:
                with layer_forms.use(
                    self._lowering in ("xla", "vmap") and not backend.accelerator()
                ):
                    program = backend.lower(self._function, arguments, self._lowering)
                self.lowered[shapes] = program
        return self.lowered[shapes](*arguments)
