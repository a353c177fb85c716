"""A model's weights as one vector, so that an algorithm reads like its paper."""

import itertools
import math
import operator
from collections.abc import Callable, Iterable
from typing import Any, Protocol

from keras import ops

from federated import trees


class Tensor(Protocol):
    """For the type checker: a tensor of any backend, or a NumPy array. `Weights` are none."""

    @property
    def shape(self) -> Any: ...
    @property
    def dtype(self) -> Any: ...
    def __add__(self, other: Any, /) -> Any: ...
    def __radd__(self, other: Any, /) -> Any: ...
    def __sub__(self, other: Any, /) -> Any: ...
    def __rsub__(self, other: Any, /) -> Any: ...
    def __mul__(self, other: Any, /) -> Any: ...
    def __rmul__(self, other: Any, /) -> Any: ...
    def __truediv__(self, other: Any, /) -> Any: ...
    def __rtruediv__(self, other: Any, /) -> Any: ...
    def __floordiv__(self, other: Any, /) -> Any: ...
    def __mod__(self, other: Any, /) -> Any: ...
    def __pow__(self, other: Any, /) -> Any: ...
    def __and__(self, other: Any, /) -> Any: ...
    def __xor__(self, other: Any, /) -> Any: ...
    def __lt__(self, other: Any, /) -> Any: ...
    def __le__(self, other: Any, /) -> Any: ...
    def __gt__(self, other: Any, /) -> Any: ...
    def __ge__(self, other: Any, /) -> Any: ...
    def __getitem__(self, other: Any, /) -> Any: ...
    def __invert__(self) -> Any: ...
    def __neg__(self) -> Any: ...
    def __float__(self) -> float: ...
    def __array__(self) -> Any: ...


#: A number, which may be traced.
Scalar = Tensor | float


class Weights:
    """Tensors that add, subtract and scale together.

    >>> w = Weights([ops.array([3.0]), ops.array([[4.0]])])
    >>> float((2 * w - w).norm())
    5.0
    """

    # Not a sequence, and opaque to NumPy: `tensor * weights` must reach `__rmul__`.
    __array_ufunc__ = None

    def __init__(self, tensors: Iterable[Tensor]) -> None:
        self.tensors = tuple(tensors)

    def map(self, function: Callable[..., Tensor], *others: "Weights") -> "Weights":
        """Applies `function` tensor by tensor, to these weights and the `others`."""
        groups = zip(self.tensors, *(other.tensors for other in others), strict=True)
        return Weights(function(*group) for group in groups)

    def where(self, condition: Tensor, otherwise: "Weights") -> "Weights":
        """These if the scalar `condition` holds, or else the others."""
        return self.map(lambda own, other: ops.where(condition, own, other), otherwise)

    def dot(self, other: "Weights") -> Tensor:
        """The inner product, over all tensors."""
        products = (self._widened() * other._widened()).tensors
        return sum((ops.cast(ops.sum(t), "float32") for t in products), ops.zeros((), "float32"))

    def norm(self) -> Tensor:
        """The Euclidean norm, over all tensors."""
        return ops.sqrt(self.dot(self))

    def unit(self) -> "Weights":
        """Scaled to a norm of 1. Zeros stay zeros."""
        return self._scaled(1 / (self.norm() + 1e-7))

    def clipped(self, limit: Scalar) -> "Weights":
        """Scaled down, if need be, to a norm of `limit`."""
        return self._scaled(limit / ops.maximum(self.norm(), limit))

    def _scaled(self, factor: Tensor) -> "Weights":
        return (self._widened() * factor).map(lambda new, old: ops.cast(new, old.dtype), self)

    def _widened(self) -> "Weights":
        """In 16 bits, small squares vanish and large ones overflow."""
        return self.map(lambda t: ops.cast(t, "float32") if "16" in str(t.dtype) else t)

    @property
    def size(self) -> int:
        """How many values they hold."""
        return sum(math.prod(tensor.shape) for tensor in self.tensors)

    def flatten(self) -> Tensor:
        """As one float32 vector."""
        return ops.concatenate([ops.reshape(ops.cast(t, "float32"), (-1,)) for t in self.tensors])

    def unflatten(self, vector: Tensor) -> "Weights":
        """The start of `vector`, in the shapes and dtypes of these weights."""
        ends = itertools.accumulate((math.prod(t.shape) for t in self.tensors), initial=0)
        pieces = Weights(vector[start:end] for start, end in itertools.pairwise(ends))
        return self.map(lambda t, piece: ops.cast(ops.reshape(piece, t.shape), t.dtype), pieces)

    def _combine(self, operation: Callable[[Tensor, Tensor], Tensor], other: Any) -> "Weights":
        if isinstance(other, Weights):
            return self.map(operation, other)
        return self.map(lambda tensor: operation(tensor, ops.cast(other, tensor.dtype)))

    def __add__(self, other: Any) -> "Weights":
        return self._combine(operator.add, other)

    def __sub__(self, other: Any) -> "Weights":
        return self._combine(operator.sub, other)

    def __mul__(self, other: Any) -> "Weights":
        return self._combine(operator.mul, other)

    def __truediv__(self, other: Any) -> "Weights":
        return self._combine(operator.truediv, other)

    def __pow__(self, other: Any) -> "Weights":
        return self._combine(operator.pow, other)

    def __neg__(self) -> "Weights":
        return self.map(operator.neg)

    def __rsub__(self, other: Any) -> "Weights":
        return -self + other

    __radd__ = __add__
    __rmul__ = __mul__

    def __repr__(self) -> str:
        return f"Weights({list(self.tensors)})"


trees.register(Weights, lambda weights: weights.tensors)
