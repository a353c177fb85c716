"""Puts a whole model under cyclic precision."""

from typing import Any

import keras

from tfgda import keras_internals
from tfgda.errors import InputError
from tfgda.layers import CyclicPrecision
from tfgda.transfer.graph import fresh_inputs
from tfgda.transfer.model import AdaptedModel


def with_cyclic_precision(
    model: keras.Model, total_steps: int, min_bits: int = 3, max_bits: int = 8, cycles: int = 32
) -> Any:
    """An uncompiled model with the same weights, within a `layers.CyclicPrecision`.

    Of a model from `adapt` the backbone is quantized, and the result is again such a model.
    """
    settings = total_steps, min_bits, max_bits, cycles
    if isinstance(model, AdaptedModel):
        return model._with_backbone(with_cyclic_precision(model.backbone, *settings))
    if len(getattr(model, "inputs", ())) != 1 or len(model.outputs) != 1:
        raise InputError("Give a Sequential or Functional model with one input and one output.")
    if any(isinstance(layer, CyclicPrecision) for layer in keras_internals.all_layers(model)):
        raise InputError("The model has cyclic precision already. Quantize the plain one.")
    inputs = fresh_inputs(model.inputs[0])
    # A twin, since Keras counts a compiled model's metrics among those of a model around it.
    inner = keras.Model(model.inputs[0], model.outputs[0])
    return keras.Model(inputs, CyclicPrecision(inner, *settings)(inputs), name=model.name)


def bit_operations(model: keras.Model) -> float:
    """What the model's `CyclicPrecision` layers have counted."""
    found = (one for one in keras_internals.all_layers(model) if isinstance(one, CyclicPrecision))
    return sum(float(layer.bit_operations.numpy()) for layer in found)
