"""The execution context in which federated computations are called."""

import functools
from collections.abc import Sequence
from typing import Any

import federated_language as fl
import numpy as np

from federated.runtime import layout
from federated.runtime.backend_interface import FlatFunction, UnsupportedOperationError
from federated.runtime.backends import backend
from federated.runtime.cohort import GroupedClients, ThreadedClients, VectorizedClients
from federated.runtime.executable import Executable, Sink
from federated.runtime.hyperparameters import Hyperparameter, Hyperparameters
from federated.runtime.programs import Program
from federated.trees import Tree
from tfgda import host
from tfgda.errors import InputError, check_choice, check_count

# The most clients that are vectorized on one device, unasked.
_MOST_LANES = 128
# A GPU's step has a fixed cost, as if clients that need so many bytes were at work beside it.
_IDLE_GPU_BYTES = 300e6


class Runtime(fl.framework.SyncContext):
    """Lowers each federated computation once, then runs it for any cohort.

    Args:
        lowering: "xla", "eager", "graph" or "mixed" (TensorFlow), or "vmap" (JAX).
        chunk_size: how many clients are at work at once. By default as many as the devices have
            use for, and as fit into a quarter of their memory.
        bytes_per_client: the memory that a client at work needs.
        fallback: whether to switch to "graph" on meeting an operation that XLA lacks.
        in_groups: whether clients have so little work that one call should train several.
    """

    def __init__(
        self,
        lowering: str = "xla",
        chunk_size: int | None = None,
        *,
        bytes_per_client: int = 1,
        fallback: bool = False,
        in_groups: bool = False,
    ) -> None:
        self.lowering = check_choice(f"lowering on {backend.name}", lowering, backend.lowerings)
        self.vectorized = lowering == "vmap"
        #: To where the programs read it.
        self.to_device = backend.to_all_devices if self.vectorized else backend.to_device
        self.devices = backend.devices() if self.vectorized else 1
        self._bytes_per_client, self._chosen = bytes_per_client, chunk_size is not None
        if chunk_size is None:
            useful = _MOST_LANES if self.vectorized else host.cores()
            fitting = backend.memory() // 4 // bytes_per_client
            chunk_size = max(1, min(useful, fitting)) * self.devices
        check_count("chunk_size", chunk_size)
        # A debugger wants one thread, and Keras's layers are not safe in more.
        self.chunk_size = 1 if lowering == "eager" else chunk_size
        self.most_lanes = -(-self.chunk_size // self.devices)
        self._fallback, self._in_groups = fallback, in_groups
        self._programs: list[Program] = []
        # Keyed by identity: a computation's hash serializes its whole tree.
        self._executables: dict[int, tuple[fl.Computation, Executable]] = {}
        self.set_hyperparameters(())

    def set_hyperparameters(self, hyperparameters: Sequence[Hyperparameter]) -> None:
        """Settings that the local functions read, which are to be arguments of the programs."""
        self.hyperparameters = Hyperparameters(
            () if self.lowering == "eager" else hyperparameters, self.to_device
        )
        self._executables.clear()

    @property
    def compilations(self) -> int:
        """How many programs have been lowered, or taken over from an earlier run."""
        return sum(len(program.lowered) for program in self._programs)

    def layout(self, steps: np.ndarray) -> layout.Layout:
        """For cohorts whose clients typically take so many `steps`, the most first."""
        if self._chosen:
            return layout.widest(len(steps), self.most_lanes)
        idle_lanes = _IDLE_GPU_BYTES / self._bytes_per_client if backend.accelerator() else 0
        return layout.quickest(steps, self.most_lanes, idle_lanes)

    def program(
        self, function: FlatFunction, dynamic: Sequence[int] = (), donated: Sequence[int] = ()
    ) -> Program:
        self._programs.append(Program(function, self.lowering, dynamic, donated))
        return self._programs[-1]

    def _program_of_settings(
        self, lowering: str, function: FlatFunction, dynamic: Sequence[int]
    ) -> FlatFunction:
        # Without arguments of varying shape, XLA can have all of it.
        lowering = "xla" if lowering == "mixed" and not dynamic else lowering
        self._programs.append(
            program := Program(self.hyperparameters.reading(function), lowering, dynamic)
        )
        return lambda *arguments: program(*arguments, self.hyperparameters.vector)

    def of_settings(self, function: FlatFunction, dynamic: Sequence[int]) -> FlatFunction:
        """A program that reads the hyperparameters, and falls back as `invoke` does."""
        programs = functools.cache(
            lambda lowering: self._program_of_settings(lowering, function, dynamic)
        )

        def run(*arguments: Any) -> Sequence[Any]:
            try:
                return programs(self.lowering)(*arguments)
            except UnsupportedOperationError as error:
                self._fall_back(error)
            return run(*arguments)

        return run

    def _fall_back(self, error: UnsupportedOperationError) -> None:
        if not self._fallback:
            raise InputError(
                f"XLA cannot run this model; use the lowering 'graph'. XLA said: {error}"
            ) from error
        self.lowering = "graph"
        self._executables.clear()

    def _executable(self, comp: Any, many_shapes: bool) -> Executable:
        lowering = self.lowering
        clients: type = VectorizedClients if self.vectorized else ThreadedClients
        if many_shapes and self._fallback and lowering == "xla" and "mixed" in backend.lowerings:
            lowering = "mixed"
        if self._in_groups and lowering == "xla":
            clients = GroupedClients
        make_program = functools.partial(self._program_of_settings, lowering)
        return Executable(comp, make_program, clients, self.chunk_size)

    def invoke(
        self, comp: Any, arg: Tree, sink: Sink | None = None, *, many_shapes: bool = False
    ) -> Tree:
        """Runs `comp`. A value at the clients is a list with an entry for each client.

        Args:
            comp: a federated computation.
            arg: its argument, a tuple if it has several.
            sink: takes each client's position and results as they come, in place of the lists.
            many_shapes: whether it will meet batches of many sizes.
        """
        if id(comp) not in self._executables:
            self._executables[id(comp)] = comp, self._executable(comp, many_shapes)
        try:
            return self._executables[id(comp)][1](arg, sink)
        except UnsupportedOperationError as error:
            self._fall_back(error)
        return self.invoke(comp, arg, sink)


def install_runtime() -> None:
    """Makes computations callable on this thread, unless another runtime already has."""
    stack = fl.framework.get_context_stack()
    if isinstance(stack.current, fl.framework.RuntimeErrorContext):
        lowering = "vmap" if backend.devices() > 1 else "xla"
        stack.set_default_context(Runtime(lowering, fallback=True))
