"""Trains a float32 model in bfloat16, without changing it."""

import contextlib
import re
from collections.abc import Iterator, Sequence
from typing import Any

import keras

from tfgda import keras_internals
from tfgda.errors import InputError, check_choice

_ON_ACTIVATIONS = re.compile("Pooling|Dropout|Activation|ReLU|^Add$")


def _innermost(layer: Any) -> Iterator[Any]:
    if not isinstance(layer, keras.Model):
        yield layer
        return
    for inner in keras_internals.inner_layers(layer):
        yield from _innermost(inner)


def _computes(layer: Any) -> bool:
    return bool(layer.weights) and not isinstance(layer, keras.layers.Normalization)


def lowered_layers(model: keras.Model, precision: str | None) -> list[Any]:
    """From the first layer with weights up to the last: raw inputs and logits need float32."""
    if precision is None:
        return []
    check_choice("precision", precision, ("bfloat16",))
    layers = list(dict.fromkeys(_innermost(model)))
    holders = [index for index, layer in enumerate(layers) if _computes(layer)] or [0]
    between = layers[holders[0] : holders[-1]]
    # Another branch may still carry raw values there, such as ids or years.
    safe = (one for one in between if _computes(one) or _ON_ACTIVATIONS.search(type(one).__name__))
    within = (inner for layer in safe for inner in keras_internals.all_layers(layer))
    if not (chosen := [layer for layer in within if layer.dtype_policy.name == "float32"]):
        raise InputError(
            "precision='bfloat16' has no effect: the model has no float32 layer with weights "
            "before its last. Leave it unset."
        )
    return chosen


@contextlib.contextmanager
def in_bfloat16(layers: Sequence[Any]) -> Iterator[None]:
    before = [layer.dtype_policy for layer in layers]
    try:
        for layer in layers:
            layer.dtype_policy = "mixed_bfloat16"
        yield
    finally:
        for layer, policy in zip(layers, before, strict=True):
            layer.dtype_policy = policy
