"""The execution context in which federated computations are called."""

import os
from typing import Any

import federated_language as fl
import psutil

from federated.runtime.backend_interface import UnsupportedOperationError
from federated.runtime.backends import backend
from federated.runtime.executable import Executable, Sink
from federated.trees import Tree
from tfgda.errors import InputError, check_choice, check_count

# The largest chunk that is chosen unasked. Compile time grows with the chunk.
_MAX_VECTORIZED_CLIENTS = 128


def _cores() -> int:
    usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(usable or 1, psutil.cpu_count(logical=False) or usable or 1)


class Runtime(fl.framework.SyncContext):
    """Lowers each federated computation once, then runs it for any cohort.

    Args:
        lowering: "xla", "eager", "graph" (TensorFlow) or "vmap" (JAX).
        chunk_size: how many clients are at work at once. By default as many as the device has
            use for, and as fit into a quarter of its memory.
        bytes_per_client: the memory that a client at work needs.
        fallback: whether to switch to "graph" on meeting an operation that XLA lacks.
    """

    def __init__(
        self,
        lowering: str = "xla",
        chunk_size: int | None = None,
        *,
        bytes_per_client: int = 1,
        fallback: bool = False,
    ) -> None:
        self.lowering = check_choice(f"lowering on {backend.name}", lowering, backend.lowerings)
        if chunk_size is None:
            useful = _MAX_VECTORIZED_CLIENTS if lowering == "vmap" else _cores()
            chunk_size = max(1, min(useful, backend.memory() // 4 // bytes_per_client))
        check_count("chunk_size", chunk_size)
        # A debugger wants one thread, and Keras's layers are not safe in more.
        self.chunk_size = 1 if lowering == "eager" else chunk_size
        self._fallback = fallback
        # Keyed by identity: a computation's hash serializes its whole tree.
        self._executables: dict[int, tuple[fl.Computation, Executable]] = {}

    @property
    def compilations(self) -> int:
        """How many programs have been lowered."""
        return sum(
            len(p.lowered) for _, built in self._executables.values() for p in built.programs
        )

    def invoke(self, comp: Any, arg: Tree, sink: Sink | None = None) -> Tree:
        """Runs `comp`. A value at the clients is a list with an entry for each client.

        Args:
            comp: a federated computation.
            arg: its argument, a tuple if it has several.
            sink: takes each client's position and results as they come, in place of the lists.
        """
        if id(comp) not in self._executables:
            self._executables[id(comp)] = comp, Executable(comp, self.lowering, self.chunk_size)
        try:
            return self._executables[id(comp)][1](arg, sink)
        except UnsupportedOperationError as error:
            if not self._fallback:
                raise InputError(
                    f"XLA cannot run this model; use the lowering 'graph'. XLA said: {error}"
                ) from error
        self.lowering = "graph"
        self._executables.clear()
        return self.invoke(comp, arg, sink)


def install_default() -> None:
    """Makes computations callable on this thread, unless another runtime already has."""
    stack = fl.framework.get_context_stack()
    if isinstance(stack.current, fl.framework.RuntimeErrorContext):
        stack.set_default_context(Runtime(fallback=True))
