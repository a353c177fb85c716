"""A function of tensors, lowered once for each shape that it meets."""

import contextlib
import contextvars
import functools
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import federated_language as fl

from federated import trees
from federated.runtime import disk_cache, layer_forms, remembering, type_trees
from federated.runtime.backend_interface import FlatFunction, Traced
from federated.runtime.backends import backend
from federated.trees import Tree
from federated.weights import Tensor

# Tracing swaps attributes of a model's layers, so two threads must not trace at once.
_TRACING = threading.RLock()


_LOWERING = contextvars.ContextVar("lowering", default="")


@contextlib.contextmanager
def _lowering_to(lowering: str) -> Iterator[None]:
    token = _LOWERING.set(lowering)
    try:
        yield
    finally:
        _LOWERING.reset(token)


def is_mixed() -> bool:
    """Whether the program being traced runs on TensorFlow's kernels, but for its parts `in_xla`."""
    return _LOWERING.get() == "mixed"


def in_xla(function: Callable[[Tree], Tree], start: Tree) -> Tree:
    """`function` of a tree of known shapes, to one like it."""
    leaves, structure = trees.flatten(start)
    part = backend.in_xla(lambda *flat: trees.leaves(function(structure.unflatten(flat))))
    with layer_forms.use(layer_forms.choose("xla", backend.accelerator())), _lowering_to("xla"):
        return structure.unflatten(part(*leaves))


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
        function: what to run. Do not rely on its being traced: a cache may hold the program.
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
        self._any_shape = bool(dynamic) and lowering in backend.any_shape_lowerings
        self._traced: dict[tuple[Any, ...], Traced] = {}
        self.lowered: dict[tuple[Any, ...], FlatFunction] = {}

    def _shapes(self, arguments: Sequence[Any]) -> tuple[Any, ...]:
        dynamic = () if self._any_shape else self._dynamic
        return tuple(tuple(arguments[index].shape) for index in dynamic)

    def trace(self, arguments: Sequence[Any]) -> Traced:
        with _TRACING:
            if self._any_shape and not self._traced:
                types = list(map(type_trees.type_of, arguments))
                for index in self._dynamic:
                    types[index] = fl.TensorType(
                        types[index].dtype, (None, *types[index].shape[1:])
                    )
                try:
                    self._traced[()] = self._recall_or_trace(types)
                except Exception:  # code that reads a batch's size; it may fail in any way
                    self._any_shape = False
            if (shapes := self._shapes(arguments)) not in self._traced:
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
        with layer_forms.use(form), _lowering_to(lowering):
            traced = backend.trace(self._function, arguments, lowering, self._donated)
        if key and traced.digest and not traced.captured:
            disk_cache.write(key, traced.digest.encode())
        return traced

    def compiled(self, arguments: Sequence[Any]) -> FlatFunction:
        shapes = self._shapes(arguments)
        if shapes not in self.lowered:
            with _TRACING:
                traced, shapes = self.trace(arguments), self._shapes(arguments)
                if shapes not in self.lowered:
                    program = shared_program(traced) if traced.digest else traced.compile()
                    self.lowered[shapes] = lambda *own: program(*own, *traced.captured)
        return self.lowered[shapes]

    def __call__(self, *arguments: Any) -> Sequence[Tensor]:
        return self.compiled(arguments)(*arguments)
