"""A function of tensors, lowered once for each shape that it meets."""

import functools
import threading
from collections.abc import Sequence
from typing import Any

from federated.runtime import disk_cache, layer_forms, remembering, type_trees
from federated.runtime.backend_interface import FlatFunction, Traced
from federated.runtime.backends import backend
from federated.weights import Tensor

# Tracing swaps attributes of a model's layers, so two threads must not trace at once.
_TRACING = threading.RLock()


@functools.lru_cache(maxsize=32)
def shared_program(traced: Traced) -> FlatFunction:
    """Runs that trace to the same operations get the same program, whatever objects they use."""
    return traced.compile()


def run_briefly(function: FlatFunction, calls: Sequence[Sequence[Any]]) -> list[Sequence[Tensor]]:
    """Makes a few `calls` of one shape, by whichever lowering gives a first result soonest."""
    with _TRACING:
        traced = backend.trace(function, calls[0], backend.quickest_lowering, ())
        program = shared_program(traced) if traced.digest else traced.compile()
        return [program(*arguments) for arguments in calls]


class Program:
    """Call it as the function.

    Args:
        function: what to run.
        lowering: one of the backend's `lowerings`.
        dynamic: the positions of the arguments whose shapes may change between calls.
        donated: the positions of those that a call may destroy.
    """

    def __init__(
        self,
        function: FlatFunction,
        lowering: str,
        dynamic: Sequence[int] = (),
        donated: Sequence[int] = (),
    ) -> None:
        self._function, self._lowering = function, lowering
        self._dynamic, self._donated = dynamic, donated
        self._traced: dict[tuple[Any, ...], Traced] = {}
        self.lowered: dict[tuple[Any, ...], FlatFunction] = {}

    def _shapes(self, arguments: Sequence[Any]) -> tuple[Any, ...]:
        return tuple(tuple(arguments[index].shape) for index in self._dynamic)

    def trace(self, arguments: Sequence[Any]) -> Traced:
        shapes = self._shapes(arguments)
        with _TRACING:
            if shapes not in self._traced:
                self._traced[shapes] = self._recall_or_trace(arguments)
        return self._traced[shapes]

    def _recall_or_trace(self, arguments: Sequence[Any]) -> Traced:
        lowering, key = self._lowering, None
        form = layer_forms.choose(lowering, backend.accelerator())
        if backend.stores_programs and lowering != "eager":
            types = list(map(type_trees.type_of, arguments))
            key = remembering.key_of(self._function, types, lowering, form)
        digest = key and disk_cache.read(key)
        if isinstance(digest, bytes) and (traced := backend.stored(digest.decode(), lowering)):
            return traced
        with layer_forms.use(form):
            traced = backend.trace(self._function, arguments, lowering, self._donated)
        if key and traced.digest and not traced.captured:
            disk_cache.write(key, traced.digest.encode())
        return traced

    def compiled(self, arguments: Sequence[Any]) -> FlatFunction:
        shapes = self._shapes(arguments)
        if shapes not in self.lowered:
            with _TRACING:
                traced = self.trace(arguments)
                if shapes not in self.lowered:
                    program = shared_program(traced) if traced.digest else traced.compile()
                    self.lowered[shapes] = lambda *own: program(*own, *traced.captured)
        return self.lowered[shapes]

    def __call__(self, *arguments: Any) -> Sequence[Tensor]:
        return self.compiled(arguments)(*arguments)
