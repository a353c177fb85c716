"""What the runtime needs from a backend."""

import abc
import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import federated_language as fl

from federated.runtime.cluster import Cluster
from federated.weights import Tensor
from tfgda.backend import ASSUMED_BYTES, device_memory

#: Takes tensors and returns tensors, with no nesting.
FlatFunction = Callable[..., Sequence[Tensor]]


class UnsupportedOperationError(Exception):
    """XLA cannot compile an operation that the backend's own kernels can run."""


@dataclasses.dataclass(frozen=True)
class Traced:
    """A function before compilation. Two with the same digest can share their program."""

    digest: str | None  # None if it keeps state or calls Python, and so must not be shared
    compile: Callable[[], FlatFunction] = dataclasses.field(compare=False)
    captured: Sequence[Tensor] = dataclasses.field(default=(), compare=False)  # the last arguments


class Backend(abc.ABC):
    name: str
    lowerings: tuple[str, ...]
    any_shape_lowerings: tuple[str, ...] = ()  # one program of these takes any number of rows
    quickest_lowering: str  # to a first result
    pruning_lowering: str  # the quickest that leaves out what no result needs
    stores_programs = False  # whether `stored` may give one
    cluster = Cluster()

    @abc.abstractmethod
    def accelerator(self) -> str | None:
        """The name of the GPU in use, or None on a CPU."""

    def devices(self) -> int:
        """Over how many the "vmap" lowering spreads a cohort, in all processes together."""
        return 1

    def known_memory(self) -> int | None:
        """The bytes that one device has in all, if it tells."""
        return device_memory()

    def memory(self) -> int:
        """In all and not what is free, so that what is derived from it is repeatable."""
        return self.known_memory() or ASSUMED_BYTES

    @abc.abstractmethod
    def to_device(self, array: Any) -> Tensor:
        """On this process's first device."""

    @abc.abstractmethod
    def lend(self, array: Any) -> Tensor:
        """For a Keras variable to hold, or from one. Nothing that Keras does then changes it."""

    def to_all_devices(self, array: Any) -> Tensor:
        """Every process must give the same values."""
        return self.to_device(array)

    @abc.abstractmethod
    def result_types(
        self, function: FlatFunction, types: Sequence[fl.TensorType]
    ) -> list[fl.TensorType]:
        """Traces `function` without running it."""

    @abc.abstractmethod
    def trace(
        self, function: FlatFunction, example: Sequence[Any], lowering: str, donated: Sequence[int]
    ) -> Traced:
        """For arguments shaped like `example`. Several threads may call the program.

        It may destroy the `donated` arguments, to reuse their memory.
        """

    def stored(self, digest: str, lowering: str) -> Traced | None:
        """What `trace` gave in an earlier process, if the cache on disk holds it."""
        return None

    @abc.abstractmethod
    def settings(self) -> list[Any]:
        """Those of the backend's own on which a trace depends."""

    @abc.abstractmethod
    def is_constant(self, thing: Any) -> bool:
        """Whether it is a tensor whose values are known."""

    @abc.abstractmethod
    def vectorize(self, function: FlatFunction) -> FlatFunction:
        """Maps `function` over the first axis of all arguments."""

    def over_clients(
        self, function: FlatFunction, mapped: Sequence[bool], terms: int, lanes: int
    ) -> FlatFunction:
        """Runs a client's `function` for many, `lanes` at a time on each device.

        The result takes a mask of real clients, and then the arguments, with the `mapped` ones
        stacked. It returns the sums of the first `terms` outputs, and the others stacked.
        """
        raise NotImplementedError(f"The {self.name} backend has no vmap lowering.")

    def in_xla(self, function: FlatFunction) -> FlatFunction:
        """Compiles a part of a "mixed" program."""
        raise NotImplementedError(f"The {self.name} backend has no mixed lowering.")

    @abc.abstractmethod
    def while_loop(
        self, condition: Callable[..., Tensor], body: FlatFunction, start: Sequence[Tensor]
    ) -> Sequence[Tensor]: ...

    @abc.abstractmethod
    def gradient(
        self, function: FlatFunction, arguments: Sequence[Tensor]
    ) -> tuple[Sequence[Tensor], Sequence[Tensor]]:
        """The results of `function`, and the dense gradients of the first of them."""

    def with_control_flow(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Lets the layers that `function` calls branch on tensors, wherever `fit` lets them."""
        return function
