"""Matrix products whose factors are rounded to bfloat16, which is what a CPU gains from that type.

It has no other arithmetic in bfloat16, so whole layers of that type are slower than in float32.
"""

import contextlib
import contextvars
from collections.abc import Iterator
from typing import Any

from keras import ops

from tfgda import backend

Tensor = Any

# A factor is rounded once, and used as often as the other is wide. Thin products do not repay it.
_LEAST_SIDE = 128
_ROUNDS = contextvars.ContextVar("rounds_factors", default=False)


@contextlib.contextmanager
def in_bfloat16() -> Iterator[None]:
    token = _ROUNDS.set(True)
    try:
        yield
    finally:
        _ROUNDS.reset(token)


def _rounds(*factors: Tensor) -> bool:
    sides = (side or 0 for one in factors for side in one.shape)
    return _ROUNDS.get() and "float32" in str(factors[0].dtype) and min(sides) >= _LEAST_SIDE


def _half(x: Tensor) -> Tensor:
    return ops.cast(x, "bfloat16")


def _product(a: Tensor, b: Tensor) -> Tensor:
    return ops.cast(ops.matmul(_half(a), _half(b)), "float32")


def _transposed(x: Tensor) -> Tensor:
    """Moved in memory. XLA would fold it into the product, and then compute that in float32."""
    flat = backend.materialized(ops.reshape(backend.materialized(ops.transpose(x)), (-1,)))
    return ops.reshape(flat, (x.shape[1], -1))


def matmul(a: Tensor, b: Tensor) -> Tensor:
    """Of two matrices."""

    @ops.custom_gradient
    def product(a: Tensor, b: Tensor) -> tuple[Tensor, object]:
        def gradient(*args: Tensor) -> tuple[Tensor, Tensor]:
            # The backend's own gradient transposes `b` within the product, as `keras.ops` cannot.
            (d_a,) = backend.pull_back(lambda a: [_product(a, b)], [a], args[-1:])
            return d_a, _product(_transposed(a), args[-1])

        return _product(a, b), gradient

    return product(a, backend.read_now(b)) if _rounds(a, b) else ops.matmul(a, b)


class Kernel:
    """For a loop with a custom gradient, which rounds its kernel once for all turns."""

    def __init__(self, kernel: Tensor) -> None:
        self._rounds = _rounds(kernel)
        self._multiply = _product if self._rounds else ops.matmul
        self._kernel = _half(kernel) if self._rounds else kernel
        self._transposed = (_transposed if self._rounds else ops.transpose)(self._kernel)

    def forward(self, x: Tensor) -> Tensor:
        return self._multiply(x, self._kernel)

    def backward(self, d_y: Tensor) -> Tensor:
        return self._multiply(d_y, self._transposed)

    def gradient(self, x: Tensor, d_y: Tensor) -> Tensor:
        return self._multiply((_transposed if self._rounds else ops.transpose)(x), d_y)
