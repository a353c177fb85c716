"""What `keras.ops` does not offer, on either backend."""

from collections.abc import Callable, Sequence
from typing import Any

import keras

from tfgda import host

#: Of a GPU that does not tell. Few cards have less.
ASSUMED_BYTES = 8 * 2**30


def gradient(function: Callable[[Any], Any], at: Any) -> Any:
    if keras.config.backend() == "jax":
        import jax

        return jax.grad(function)(at)
    import tensorflow as tf

    with tf.GradientTape(watch_accessed_variables=False) as tape:
        tape.watch(at)
        value = function(at)
    return tape.gradient(value, at)


def traced_bytes(function: Callable[..., Any], types: Sequence[tuple[Any, Any]]) -> int:
    """The size of all that `function` computes from these shapes and dtypes, without running it."""
    if keras.config.backend() == "jax":
        import jax

        traced = jax.make_jaxpr(function)(*(jax.ShapeDtypeStruct(*one) for one in types))
        arrays = (result.aval for equation in traced.eqns for result in equation.outvars)
        return sum(a.size * a.dtype.itemsize for a in arrays if hasattr(a, "dtype"))
    import tensorflow as tf

    graph = tf.function(lambda *inputs: list(function(*inputs)), autograph=False)
    graph = graph.get_concrete_function(*(tf.TensorSpec(*one) for one in types)).graph
    tensors = (tensor for op in graph.get_operations() for tensor in op.outputs)
    return sum((t.shape.num_elements() or 0) * t.dtype.size for t in tensors if t.dtype.is_floating)


def device_memory() -> int | None:
    """The bytes that one device has in all, if it tells."""
    if keras.config.backend() == "jax":
        import jax

        stats = jax.local_devices()[0].memory_stats() or {}
        # Virtual CPU devices share the host's.
        return stats.get("bytes_limit") or host.memory() // jax.local_device_count()
    import tensorflow as tf

    return None if tf.config.get_visible_devices("GPU") else host.memory()
