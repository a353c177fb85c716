"""The runtime's primitives in TensorFlow."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import federated_language as fl
import numpy as np
import tensorflow as tf
from tensorflow.python.eager import context

from federated.runtime import disk_cache, graph_digest
from federated.runtime import tensorflow_programs as programs
from federated.runtime.backend_interface import (
    Backend,
    FlatFunction,
    Traced,
    UnsupportedOperationError,
)
from federated.weights import Tensor


def _trace(function: FlatFunction, specs: Sequence[tf.TensorSpec], *, xla: bool) -> Any:
    # AutoGraph lets a user's `call` branch on tensors, as it may in `fit`. It leaves alone all
    # that an unconverted function calls, so it is off here and on in `with_control_flow`.
    traced = tf.function(lambda *args: list(function(*args)), jit_compile=xla, autograph=False)
    return traced.get_concrete_function(*specs)


@contextlib.contextmanager
def _safe_on_several_threads() -> Iterator[None]:
    """Turns off Grappler's memory optimizer, for which TensorFlow has no public setting.

    In a large graph it makes sums into named temporary variables, on which two calls collide.
    """
    own = context.context()
    before = own.function_call_options
    config = tf.compat.v1.ConfigProto.FromString(before.config_proto_serialized)
    rewrites = config.graph_options.rewrite_options
    rewrites.memory_optimization = rewrites.NO_MEM_OPT
    own.function_call_options = context.FunctionCallOptions(before.executor_type, config)
    try:
        yield
    finally:
        own.function_call_options = before


class TensorFlowBackend(Backend):
    name = "tensorflow"
    lowerings = ("xla", "graph", "mixed", "eager")
    any_shape_lowerings = ("graph", "mixed")
    stores_programs = True
    quickest_lowering, pruning_lowering = "eager", "graph"

    def accelerator(self) -> str | None:
        for gpu in tf.config.get_visible_devices("GPU"):
            return tf.config.experimental.get_device_details(gpu).get("device_name", gpu.name)
        return None

    def device(self) -> str:
        return "/GPU:0" if tf.config.get_visible_devices("GPU") else "/CPU:0"

    def to_device(self, array: Any) -> Tensor:
        if tf.is_tensor(array):
            return array
        if (device := self.device()) == "/CPU:0":
            return tf.constant(array)
        with tf.device(device):
            return tf.identity(tf.constant(array))  # a constant starts on the host

    def lend(self, array: Any) -> Tensor:
        # No copy: a variable makes its own before it changes a buffer that it shares.
        return array.read_value() if isinstance(array, tf.Variable) else self.to_device(array)

    def result_types(
        self, function: FlatFunction, types: Sequence[fl.TensorType]
    ) -> list[fl.TensorType]:
        graph = _trace(function, [tf.TensorSpec(t.shape, t.dtype) for t in types], xla=False)
        return [
            fl.TensorType(result.dtype.as_numpy_dtype, result.shape.as_list())
            for result in graph.structured_outputs
        ]

    def trace(
        self, function: FlatFunction, example: Sequence[Any], lowering: str, donated: Sequence[int]
    ) -> Traced:
        if lowering == "eager":
            return Traced(None, lambda: lambda *args: function(*map(self.to_device, args)))
        specs = [tf.TensorSpec(array.shape, array.dtype) for array in example]
        graph = _trace(function, specs, xla=lowering == "xla")
        digest = graph_digest.of(graph.graph)
        digest = digest and f"{lowering}_{self.device()[1:4]}_{digest}"

        def compile_() -> FlatFunction:
            if digest and disk_cache.root() and not (graph.captured_inputs or self.accelerator()):
                stored = disk_cache.read(digest)
                if not stored and (stored := programs.serialize(graph, digest, lowering)):
                    disk_cache.write(digest, stored)
                if stored:
                    return self._runner(programs.load(digest, stored), lowering)
            # Calling `graph` itself would check each argument in Python, for a millisecond in all.
            return self._runner(lambda *tensors: graph.inference_fn.call_flat(*tensors), lowering)

        return Traced(digest, compile_, graph.captured_inputs)

    def stored(self, digest: str, lowering: str) -> Traced | None:
        if not (stored := disk_cache.read(digest)):
            return None
        return Traced(digest, lambda: self._runner(programs.load(digest, stored), lowering))

    def _runner(self, call: FlatFunction, lowering: str) -> FlatFunction:
        guard: Any = _safe_on_several_threads if lowering != "xla" else contextlib.nullcontext
        device = self.device()

        def run(*args: Any) -> Sequence[Tensor]:
            tensors = [tf.constant(a) if isinstance(a, np.ndarray) else a for a in args]
            try:
                # Here, because each thread has its own default device.
                with tf.device(device), guard():
                    return call(*tensors) or ()
            except (tf.errors.InvalidArgumentError, tf.errors.UnimplementedError) as error:
                if lowering == "xla" or (lowering == "mixed" and "XLA" in error.message):
                    raise UnsupportedOperationError(error.message) from error
                raise

        return run

    def settings(self) -> list[Any]:
        return [self.device()]

    def is_constant(self, thing: Any) -> bool:
        is_tensor = isinstance(thing, tf.Tensor) and not tf.is_symbolic_tensor(thing)
        return is_tensor and thing.dtype.is_numpy_compatible

    def in_xla(self, function: FlatFunction) -> FlatFunction:
        return tf.function(function, jit_compile=True, autograph=False)

    def while_loop(
        self, condition: Callable[..., Tensor], body: FlatFunction, start: Sequence[Tensor]
    ) -> Sequence[Tensor]:
        return tf.while_loop(condition, lambda *args: list(body(*args)), list(start))

    def vectorize(self, function: FlatFunction) -> FlatFunction:
        return lambda *tensors: tf.vectorized_map(lambda row: function(*row), tensors, warn=False)

    def gradient(
        self, function: FlatFunction, arguments: Sequence[Tensor]
    ) -> tuple[Sequence[Tensor], Sequence[Tensor]]:
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(arguments)
            results = function(*arguments)
        gradients = tape.gradient(results[0], arguments, unconnected_gradients="zero")
        return results, [tf.convert_to_tensor(gradient) for gradient in gradients]

    def with_control_flow(self, function: Callable[..., Any]) -> Callable[..., Any]:
        return tf.autograph.to_graph(function)


BACKEND = TensorFlowBackend()
