"""Cyclic precision training (Fu et al., 2021), simulated in floating point."""

import contextlib
import math
from typing import Any

import keras
from keras import ops

from tfgda import keras_internals
from tfgda.errors import InputError, check_count
from tfgda.swapping import swapped


def quantize(x: Any, bits: Any, axis: Any = None) -> Any:
    """Rounds to evenly spaced levels that include 0. The gradient passes straight through."""
    values = ops.stop_gradient(ops.cast(x, "float32"))
    signed = ops.cast(ops.min(values, axis, keepdims=True) < 0, "float32")
    spacing = ops.max(ops.abs(values), axis, keepdims=True) / (ops.power(2.0, bits - signed) - 1)
    rounded = ops.round(ops.divide_no_nan(values, spacing)) * spacing
    return x + ops.cast(rounded - values, x.dtype)


@keras.saving.register_keras_serializable(package="tfgda")
class CyclicPrecision(keras.Layer):
    """Runs a model with the kernels and inputs of its dense and convolutional layers rounded.

    In training the bits rise along half a cosine in each cycle. Inference has `max_bits`.

    Args:
        model: built, with one input and one output. Its weights are shared.
        total_steps: of the run.
        min_bits: at the start of a cycle, at least 2.
        max_bits: at its end.
        cycles: in the run.
        **kwargs: those of all Keras layers.

    Attributes:
        bit_operations: a weight that adds up, over the forward passes of training, the
            multiply-adds times the bits of both factors.
    """

    def __init__(
        self,
        model: keras.Model,
        total_steps: int,
        min_bits: int = 3,
        max_bits: int = 8,
        cycles: int = 32,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs | {"autocast": False})  # the inputs may be ids
        self.model, self.total_steps = model, check_count("total_steps", total_steps)
        self.min_bits = check_count("min_bits", min_bits, 2, 24)
        self.max_bits = check_count("max_bits", max_bits, min_bits, 24)
        self.cycles = check_count("cycles", cycles)
        if min_bits < max_bits and 4 * cycles > total_steps:
            raise InputError(
                f"{total_steps} steps are too few for {cycles} cycles of precision. Give fewer."
            )
        if not keras_internals.kernel_layers(self.model):
            raise InputError(
                "The model has no built Dense or Conv1D to Conv3D layer, and no other is quantized."
            )
        counter = {
            "initializer": "zeros",
            "trainable": False,
            "dtype": "float32",
            "autocast": False,
        }
        self.step = self.add_weight((), name="step", **counter)
        self.bit_operations = self.add_weight((), name="bit_operations", **counter)
        self.built = True

    def bits(self, step: Any) -> Any:
        """The precision of training at this step."""
        phase = ops.cast(step, "float32") * self.cycles % self.total_steps / self.total_steps
        rise = (1 - ops.cos(math.pi * phase)) / 2
        return ops.round(self.min_bits + (self.max_bits - self.min_bits) * rise)

    def call(self, inputs: Any, training: bool = False) -> Any:
        bits = self.bits(self.step) if training else float(self.max_bits)
        multiply_adds = []

        def rounding(layer: Any, plain: Any) -> Any:
            def call(x: Any, *args: Any, **kwargs: Any) -> Any:
                kernel = quantize(ops.convert_to_tensor(layer.kernel), bits)
                with keras_internals.with_kernel(layer, kernel):
                    # A range for each example, so that none depends on its batch.
                    y = plain(quantize(x, bits, tuple(range(1, len(x.shape)))), *args, **kwargs)
                fan_in = math.prod(kernel.shape[:-1])
                multiply_adds.append(ops.cast(ops.size(y), "float32") * fan_in)
                return y

            return call

        with contextlib.ExitStack() as undo:
            for layer in keras_internals.kernel_layers(self.model):
                undo.enter_context(swapped(layer, "call", rounding(layer, layer.call)))
            outputs = self.model(inputs, training=training)
        if training:
            self.step.assign_add(1.0)
            self.bit_operations.assign_add(sum(multiply_adds) * bits * bits)
        return outputs

    def compute_output_spec(self, inputs: Any, training: bool = False) -> Any:
        return self.model.compute_output_spec(inputs)

    def get_config(self) -> dict[str, Any]:
        own = {n: getattr(self, n) for n in ("total_steps", "min_bits", "max_bits", "cycles")}
        return (
            super().get_config() | own | {"model": keras.saving.serialize_keras_object(self.model)}
        )

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "CyclicPrecision":
        return cls(**config | {"model": keras.saving.deserialize_keras_object(config["model"])})
