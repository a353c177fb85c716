"""The runtime's primitives in JAX."""

import functools
import hashlib
from collections.abc import Callable, Sequence
from typing import Any

import federated_language as fl
import jax
import jax.numpy as jnp

from federated.runtime import disk_cache, jax_sharding
from federated.runtime.backend_interface import Backend, FlatFunction, Traced
from federated.runtime.jax_cluster import JaxCluster, reporting_losses
from federated.weights import Tensor


def _use_disk_cache() -> None:
    """Leaves alone a cache that the user has set up, or turned off."""
    if jax.config.jax_compilation_cache_dir is None and (root := disk_cache.root()):
        jax.config.update("jax_compilation_cache_dir", str(root / "jax"))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)
        if jax.config.jax_compilation_cache_max_size < 0:
            jax.config.update("jax_compilation_cache_max_size", disk_cache.MOST_BYTES)


class JaxBackend(Backend):
    name = "jax"
    lowerings = ("xla", "vmap", "eager")
    quickest_lowering = pruning_lowering = "xla"
    cluster = JaxCluster()

    def accelerator(self) -> str | None:
        device = jax.local_devices()[0]
        return None if device.platform == "cpu" else device.device_kind

    def devices(self) -> int:
        return jax.device_count()

    def memory(self) -> int:
        return self._least_memory if self.cluster.size > 1 else super().memory()

    @functools.cached_property
    def _least_memory(self) -> int:
        """What follows from it must be the same in all processes."""
        return -int(self.cluster.largest(-super().memory())[0])

    def to_device(self, array: Any) -> Tensor:
        if isinstance(array, jax.Array) and not isinstance(array, jax.core.Tracer):
            return array.addressable_data(0) if len(array.devices()) > 1 else array
        return jnp.asarray(array)

    def lend(self, array: Any) -> Tensor:
        # Keras's `fit` and `evaluate` destroy the arrays that a model holds.
        return jnp.copy(self.to_device(array))

    def to_all_devices(self, array: Any) -> Tensor:
        return jax_sharding.replicate(array) if self.devices() > 1 else self.to_device(array)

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

    def trace(
        self, function: FlatFunction, example: Sequence[Any], lowering: str, donated: Sequence[int]
    ) -> Traced:
        if lowering == "eager":
            eager = jax.disable_jit()(lambda *args: function(*map(self.to_device, args)))
            return Traced(None, lambda: eager)
        sharding = jax_sharding.everywhere() if lowering == "vmap" and self.devices() > 1 else None
        placed = {"in_shardings": sharding, "out_shardings": sharding} if sharding else {}
        lowered = jax.jit(
            lambda *args: list(function(*args)), donate_argnums=donated, keep_unused=True, **placed
        ).lower(*(jax.ShapeDtypeStruct(array.shape, array.dtype) for array in example))

        def compile_() -> FlatFunction:
            _use_disk_cache()
            program = reporting_losses(lowered.compile)()
            # Waiting bounds the work in flight, and so the memory.
            return reporting_losses(lambda *args: jax.block_until_ready(program(*args)))

        text = lowered.as_text()
        # The text does not say which Python function a callback is.
        digest = None if "callback" in text else hashlib.sha256(text.encode()).hexdigest()
        return Traced(digest, compile_)

    def settings(self) -> list[Any]:
        return [self.accelerator(), jax.config.jax_enable_x64]

    def is_constant(self, thing: Any) -> bool:
        is_array = isinstance(thing, jax.Array) and not isinstance(thing, jax.core.Tracer)
        return is_array and not thing.is_deleted() and thing.is_fully_addressable

    def vectorize(self, function: FlatFunction) -> FlatFunction:
        return jax.vmap(function)

    def over_clients(
        self, function: FlatFunction, mapped: Sequence[bool], terms: int, lanes: int
    ) -> FlatFunction:
        return jax_sharding.over_clients(function, mapped, terms, lanes)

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
