"""What the runtime needs from a backend."""

import abc
from collections.abc import Callable, Sequence
from typing import Any

import federated_language as fl
import psutil

from federated.weights import Tensor

#: Takes tensors and returns tensors, with no nesting.
FlatFunction = Callable[..., Sequence[Tensor]]


class UnsupportedOperationError(Exception):
    """XLA cannot compile an operation that the backend's own kernels can run."""


class Backend(abc.ABC):
    name: str
    lowerings: tuple[str, ...]

    @abc.abstractmethod
    def accelerator(self) -> str | None:
        """The name of the GPU in use, or None on a CPU."""

    def memory(self) -> int:
        """The bytes that the device has in all, so that what is derived from them is repeatable."""
        return psutil.virtual_memory().total

    @abc.abstractmethod
    def to_device(self, array: Any) -> Tensor: ...

    @abc.abstractmethod
    def result_types(
        self, function: FlatFunction, types: Sequence[fl.TensorType]
    ) -> list[fl.TensorType]:
        """Traces `function` without running it."""

    @abc.abstractmethod
    def traced_bytes(self, function: FlatFunction, types: Sequence[fl.TensorType]) -> int:
        """The size of all tensors that `function` computes, found without running it."""

    @abc.abstractmethod
    def lower(self, function: FlatFunction, example: Sequence[Any], lowering: str) -> FlatFunction:
        """A program for arguments shaped like `example`, which several threads may call."""

    def vectorize(self, function: FlatFunction, mapped: Sequence[bool]) -> FlatFunction:
        """Maps `function` over the first axis of the arguments marked in `mapped`."""
        raise NotImplementedError(f"The {self.name} backend has no vmap lowering.")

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
