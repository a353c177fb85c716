"""Which of a model's variables are its head, and how deep the others lie."""

import re
from collections.abc import Sequence
from typing import Any

import keras

from tfgda import keras_internals
from tfgda.errors import InputError, some
from tfgda.layers import CyclicPrecision
from tfgda.layers.transformer import tokenizer_of

HEAD = 0
RESNET_RATE, _TRANSFORMER_RATE, _TEXT_RATE, ADAPTER_RATE = 1e-4, 3e-6, 3e-5, 1e-3


def _is_stack(layer: Any) -> bool:
    """Whether the layer repeats a block of several layers, as a transformer's encoder does."""
    inner = keras_internals.inner_layers
    blocks = [type(one) for one in inner(layer) if any(part.weights for part in inner(one))]
    return len(set(blocks)) < len(blocks)


def layers_with_weights(layer: Any) -> list[Any]:
    """From input to output. A block, such as a transformer's, is one layer."""
    if isinstance(layer, CyclicPrecision):
        return layers_with_weights(layer.model)
    if isinstance(layer, keras.Model) or _is_stack(layer):
        children = (
            layer.layers if isinstance(layer, keras.Model) else keras_internals.inner_layers(layer)
        )
        inner = [found for child in children for found in layers_with_weights(child)]
        return list({id(found): found for found in inner}.values())
    return [layer] if layer.weights else []


def _head(model: keras.Model, selected: Any) -> list[Any]:
    known = keras_internals.all_layers(model)[1:]
    head: list[Any] = []
    for choice in selected if isinstance(selected, list | tuple) else [selected]:
        found = [layer for layer in known if layer is choice or layer.name == choice]
        if not any(layer.trainable_weights for layer in found):
            names = [layer.name for layer in layers_with_weights(model) if layer.trainable_weights]
            raise InputError(
                f"head_layers={getattr(choice, 'name', choice)!r} matches no trainable variable. "
                f"Choose from the model's layers, last first: {some(names[::-1], 30)}."
            )
        head += found
    return head


def is_transformer(model: keras.Model) -> bool:
    layers = keras_internals.all_layers(model)
    return any(re.search("Attention|(Layer|RMS)Norm", type(x).__name__) for x in layers)


def is_pretrained(model: keras.Model) -> bool:
    """Whether biases that start at zero have left it. One alone may have been set to a prior."""
    biases = [
        getattr(layer, name, None)
        for layer in keras_internals.all_layers(model)
        for name in ("bias", "beta")
        if isinstance(getattr(layer, f"{name}_initializer", None), keras.initializers.Zeros)
        and not getattr(layer, "unit_forget_bias", False)
    ]
    return sum(bool(one.numpy().any()) for one in biases if isinstance(one, keras.Variable)) > 1


def usual_backbone_rate(model: keras.Model) -> float:
    """For Adam. Where layer normalization stands in for batch normalization, as in transformers,
    pretrained features do not survive the rate that suits a ResNet. A text encoder's are less
    fragile, and adapters start at no effect.
    """
    layers = keras_internals.all_layers(model)
    if any(getattr(layer, "lora_enabled", False) for layer in layers):
        return ADAPTER_RATE
    if tokenizer_of(model):
        return _TEXT_RATE
    return _TRANSFORMER_RATE if is_transformer(model) else RESNET_RATE


def variable_groups(
    model: keras.Model, head_layers: Any | Sequence[Any] | None, by_depth: bool
) -> dict[int, int]:
    """For the id of each variable: `HEAD`, or 1 for the backbone, or with `by_depth` 1, 2, ...

    Depth counts from the head. A layer without a kernel, such as a normalization, goes with the
    layer before it.
    """
    if not isinstance(model, keras.Model) or not model.trainable_weights:
        raise InputError("FAST's first argument must be a built model with trainable weights.")
    layers = layers_with_weights(model)
    if head_layers is None or (isinstance(head_layers, list | tuple) and not head_layers):
        head_layers = [layer for layer in layers if layer.trainable_weights][-1:]
    groups = {id(v): HEAD for layer in _head(model, head_layers) for v in layer.weights}
    depth = 1
    for layer in reversed(layers):
        own = [variable for variable in layer.weights if id(variable) not in groups]
        groups |= {id(variable): depth for variable in own}
        depth += by_depth and any(len(variable.shape) > 1 for variable in own)
    return {id(variable): 1 for variable in model.weights} | groups
