"""The runtime's primitives in JAX."""

from collections.abc import Callable, Sequence
from typing import Any

import federated_language as fl
import jax
import jax.numpy as jnp

from federated.runtime.backend_interface import Backend, FlatFunction
from federated.weights import Tensor


class JaxBackend(Backend):
    name = "jax"
    lowerings = ("xla", "vmap", "eager")

    def accelerator(self) -> str | None:
        device = jax.local_devices()[0]
        return None if device.platform == "cpu" else device.device_kind

    def memory(self) -> int:
        stats = jax.local_devices()[0].memory_stats() or {}
        return stats.get("bytes_limit") or super().memory()

    def to_device(self, array: Any) -> Tensor:
        return jnp.asarray(array)

    def result_types(
        self, function: FlatFunction, types: Sequence[fl.TensorType]
    ) -> list[fl.TensorType]:
        (rows,) = jax.export.symbolic_shape("rows")
        shapes = [
            jax.ShapeDtypeStruct([rows if size is None else size for size in t.shape], t.dtype)
            for t in types
        ]
        return [
            fl.TensorType(result.dtype, [s if isinstance(s, int) else None for s in result.shape])
            for result in jax.eval_shape(function, *shapes)
        ]

    def traced_bytes(self, function: FlatFunction, types: Sequence[fl.TensorType]) -> int:
        traced = jax.make_jaxpr(function)(*(jax.ShapeDtypeStruct(t.shape, t.dtype) for t in types))
        arrays = (result.aval for equation in traced.eqns for result in equation.outvars)
        return sum(a.size * a.dtype.itemsize for a in arrays if hasattr(a, "dtype"))

    def lower(self, function: FlatFunction, example: Sequence[Any], lowering: str) -> FlatFunction:
        if lowering == "eager":
            return jax.disable_jit()(lambda *args: function(*map(self.to_device, args)))
        program = jax.jit(function).lower(*example).compile()
        # Waiting bounds the work in flight, and so the memory.
        return lambda *args: jax.block_until_ready(program(*args))

    def vectorize(self, function: FlatFunction, mapped: Sequence[bool]) -> FlatFunction:
        return jax.vmap(function, in_axes=tuple(0 if flag else None for flag in mapped))

    def while_loop(
        self, condition: Callable[..., Tensor], body: FlatFunction, start: Sequence[Tensor]
    ) -> Sequence[Tensor]:
        return jax.lax.while_loop(lambda c: condition(*c), lambda c: list(body(*c)), list(start))

    def gradient(
        self, function: FlatFunction, arguments: Sequence[Tensor]
    ) -> tuple[Sequence[Tensor], Sequence[Tensor]]:
        def first_and_all(args: Sequence[Tensor]) -> tuple[Tensor, Sequence[Tensor]]:
            results = function(*args)
            return results[0], results

        gradients, results = jax.grad(first_and_all, has_aux=True)(list(arguments))
        return results, gradients


BACKEND = JaxBackend()
