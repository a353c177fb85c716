"""What `keras.ops` does not offer, on either backend."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import keras

from tfgda import host

#: Of a GPU that does not tell. Few cards have less.
ASSUMED_BYTES = 8 * 2**30


def on_cpu() -> bool:
    return all(device.startswith("cpu") for device in keras.distribution.list_devices())


def gradient(function: Callable[[Any], Any], at: Any) -> Any:
    if keras.config.backend() == "jax":
        import jax

        return jax.grad(function)(at)
    import tensorflow as tf

    with tf.GradientTape(watch_accessed_variables=False) as tape:
        tape.watch(at)
        value = function(at)
    return tape.gradient(value, at)


def pull_back(
    function: Callable[..., list[Any]], at: Sequence[Any], gradients: Sequence[Any]
) -> list[Any]:
    """The gradients of the arguments of `function`, given the `gradients` of its results."""
    if keras.config.backend() == "jax":
        import jax

        return list(jax.vjp(function, *at)[1](list(gradients)))
    import tensorflow as tf

    with tf.GradientTape(watch_accessed_variables=False) as tape:
        tape.watch(at)
        results = function(*at)
    return tape.gradient(results, list(at), list(gradients), unconnected_gradients="zero")


def scan(
    step: Callable[..., Any], start: Sequence[Any], rows: Sequence[Any], reverse: bool = False
) -> tuple[list[Any], list[Any]]:
    """`jax.lax.scan` over lists. On TensorFlow, Keras's own can only stack what it carries."""
    if keras.config.backend() == "jax":
        import jax

        return jax.lax.scan(step, list(start), list(rows), reverse=reverse)
    import tensorflow as tf

    length = rows[0].shape[0]
    # Outside the loop only to find the types. Nothing reads it, so it is never computed.
    example = step(list(start), [one[0] for one in rows])[1]
    stacks = [tf.TensorArray(one.dtype, length, element_shape=one.shape) for one in example]

    def turn(count: Any, carried: list[Any], stacks: list[Any]) -> Any:
        at = length - 1 - count if reverse else count
        carried, results = step(carried, [tf.gather(one, at) for one in rows])
        return count + 1, carried, [s.write(at, r) for s, r in zip(stacks, results, strict=True)]

    first = 0, list(start), stacks
    _, carried, stacks = tf.while_loop(lambda count, *_: count < length, turn, first)
    shapes = ((length, *one.shape) for one in example)
    return carried, list(map(tf.ensure_shape, (one.stack() for one in stacks), shapes))


def read_now(x: Any) -> Any:
    """For a custom gradient, which would read a variable outside of any `StatelessScope`."""
    return keras.ops.convert_to_tensor(x)[...]  # the conversion alone keeps a `tf.Variable`


def materialized(x: Any) -> Any:
    """The same value and gradient, each of which XLA on a CPU must write out before it goes on."""
    if not on_cpu():
        return x
    if keras.config.backend() == "jax":
        import jax

        return jax.lax.optimization_barrier(x)
    import tensorflow as tf
    from tensorflow.compiler.tf2xla.ops import gen_xla_ops

    def barrier(x: Any) -> Any:
        in_xla = tf.__internal__.get_enclosing_xla_context()  # elsewhere it has no kernel
        return gen_xla_ops.xla_optimization_barrier([x])[0] if in_xla else x

    return tf.custom_gradient(lambda x: (barrier(x), barrier))(x)


def in_xla_or(function: Callable[..., Any], otherwise: Callable[..., Any]) -> Callable[..., Any]:
    """Within a TensorFlow trace: `function` compiled, unless XLA lacks one of its operations."""
    import tensorflow as tf
    from tensorflow.python.framework import kernels

    compiled = tf.function(function, jit_compile=True, reduce_retracing=True)
    tf.function(tf.negative, jit_compile=True)(tf.zeros(()))  # XLA lists its kernels at first use

    def is_known(operation: str) -> bool:
        found = kernels.get_registered_kernels_for_op(operation).kernel
        return any(kernel.device_type == "XLA_CPU_JIT" for kernel in found)

    def call(*args: Any) -> Any:
        if tf.distribute.has_strategy():  # whose replicas cannot meet within a compiled function
            return otherwise(*args)
        graph = compiled.get_concrete_function(*args).graph.as_graph_def()
        nodes = itertools.chain(graph.node, *(one.node_def for one in graph.library.function))
        operations = {node.op for node in nodes} - {"Placeholder"}
        return (compiled if all(map(is_known, operations)) else otherwise)(*args)

    return call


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


def of_any_length(batches: Any) -> Any:
    """A `PyDataset` whose inputs vary in length. Keras would fix one that two batches share."""
    if keras.config.backend() == "jax":
        return batches
    import tensorflow as tf

    x, y = batches[0]

    def read(index: Any) -> Any:
        pair = tf.numpy_function(lambda at: batches[int(at)], [index], [x.dtype, y.dtype])
        return tuple(map(tf.ensure_shape, pair, [(None, None), (None, *y.shape[1:])]))

    return tf.data.Dataset.range(len(batches)).map(read)


def run_saved_model(path: Any, x: Any) -> Any:
    """As a program without Keras would."""
    import tensorflow as tf

    loaded = tf.saved_model.load(str(path))  # which owns the variables, and must outlive the call
    return loaded.serve(x).numpy()
