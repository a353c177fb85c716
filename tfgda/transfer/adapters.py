"""LoRA (Hu et al., 2022) and frozen layers: turning them on, and keeping them through a file."""

import functools
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np

from tfgda import files, keras_internals
from tfgda.errors import InputError, some
from tfgda.optimizers.groups import layers_with_weights

_OF_ATTENTION = ("query", "value", "query_dense", "value_dense")


def adapted_layers(model: keras.Layer) -> list[Any]:
    return [x for x in keras_internals.all_layers(model) if getattr(x, "lora_enabled", False)]


def freeze_through(backbone: keras.Model, name: str) -> None:
    """Freezes the layer or block of this name, and all before it."""
    parts = layers_with_weights(backbone)
    named = (x for x in keras_internals.all_layers(backbone)[1:] if x.name == name)
    within = {id(x) for layer in named for x in keras_internals.all_layers(layer)}
    found = [at for at, part in enumerate(parts) if id(part) in within]
    if not found:
        raise InputError(
            f"freeze={name!r} names no layer with weights. Choose from these, last first: "
            f"{some([part.name for part in parts][::-1], 30)}."
        )
    for part in parts[: found[-1] + 1]:
        part.trainable = False


def add(backbone: keras.Model, rank: int) -> None:
    """On attention's queries and values, or without attention on all kernels. The rest freezes."""
    able = [
        layer
        for layer in keras_internals.all_layers(backbone)
        if getattr(layer, "lora_enabled", None) is False and hasattr(layer, "kernel")
        if layer.trainable and not layer.kernel_constraint
    ]
    if adapted_layers(backbone):
        raise InputError("The pretrained model has adapters already. Drop lora to train those.")
    targets = [layer for layer in able if layer.name in _OF_ATTENTION] or able
    if not targets:
        raise InputError(
            "The backbone has no trainable kernel for an adapter. Drop lora or freeze."
        )
    for layer in keras_internals.all_layers(backbone):
        if not isinstance(layer, keras.layers.BatchNormalization):  # `batch_norm` decides on those
            for variable in keras_internals.stateful_variables(layer):
                variable.trainable = False
    for layer in targets:
        layer.enable_lora(rank)


def describe(backbone: keras.Model, trained: Sequence[Any]) -> dict[str, Any]:
    """What the configs of layers leave out: adapters within blocks, and which weights train."""
    layers, ids = keras_internals.all_layers(backbone), set(map(id, trained))
    return {
        "adapters": [
            [at, layer.lora_rank, layer.lora_alpha]
            for at, layer in enumerate(layers)
            if getattr(layer, "lora_enabled", False)
        ],
        "frozen": [at for at, one in enumerate(backbone.weights) if id(one) not in ids],
    }


def restore(backbone: keras.Model, description: Mapping[str, Any]) -> None:
    layers = keras_internals.all_layers(backbone)
    for at, rank, alpha in description["adapters"]:
        if not layers[at].lora_enabled:
            layers[at].enable_lora(rank)
        layers[at].lora_alpha = alpha
    weights = backbone.weights
    for at in description["frozen"]:
        weights[at].trainable = False


def keep_apart(backbone: keras.Model) -> None:
    """Keras merges an adapter as it saves, and loads both factors as 0, where neither can learn."""

    def load(layer: Any, store: Any) -> None:
        is_merged = len(store.keys()) < len(layer.weights)  # as Keras itself saves it
        (type(layer) if is_merged else keras.Layer).load_own_variables(layer, store)

    for layer in adapted_layers(backbone):
        vars(layer)["save_own_variables"] = functools.partial(keras.Layer.save_own_variables, layer)
        vars(layer)["load_own_variables"] = functools.partial(load, layer)


def without_ranks(config: Any) -> Any:
    if isinstance(config, dict):
        kept = (name for name in config if name not in ("lora_rank", "lora_alpha"))
        return {name: without_ranks(config[name]) for name in kept}
    return type(config)(map(without_ranks, config)) if type(config) in (list, tuple) else config


def merge(source: keras.Model, plain: keras.Model) -> None:
    """Gives the `source`'s weights to a model that is like it but for the adapters."""
    for theirs, mine in zip(*map(keras_internals.all_layers, (source, plain)), strict=True):
        store: dict[str, Any] = {}
        kind = type(theirs) if getattr(theirs, "lora_enabled", False) else keras.Layer
        kind.save_own_variables(theirs, store)
        kind.load_own_variables(mine, store)
        if isinstance(mine, keras.layers.Normalization):
            mine.finalize_state()


def changing(backbone: keras.Model, trained: Sequence[Any]) -> list[Any]:
    """The `trained` weights, with any frozen factor of an adapter and any moving statistics."""
    ids = set(map(id, trained))
    for layer in keras_internals.all_layers(backbone):
        if isinstance(layer, keras.layers.BatchNormalization) and layer.trainable:
            ids |= set(map(id, layer.weights))
    return [one for one in backbone.weights if id(one) in ids or one.name.startswith("lora_")]


def _keys(model: keras.Model) -> dict[str, Any]:
    """Counted from the head, so that layers before the pretrained model do not shift them."""
    return {f"{at}_{one.name}": one for at, one in enumerate(model.weights[::-1])}


def save(path: Path, model: keras.Model, variables: Sequence[Any]) -> None:
    ids = set(map(id, variables))
    values: Any = {key: one.numpy() for key, one in _keys(model).items() if id(one) in ids}
    with files.replacing(path) as partial, partial.open("wb") as file:
        np.savez(file, **values)


def load(path: Path, model: keras.Model) -> None:
    try:
        with np.load(path, allow_pickle=False) as stored:
            values = dict(stored)
    except (OSError, ValueError, TypeError, zipfile.BadZipFile) as error:
        raise InputError(f"{path} cannot be read. Give a file of save_adapters.") from error
    own = _keys(model)
    if any(key not in own or own[key].shape != value.shape for key, value in values.items()):
        raise InputError(
            f"The weights in {path} do not fit this model. Adapt the same pretrained model with "
            'the same classes and lora. Give method="fast" unless the run was of auto or entame.'
        )
    for key, value in values.items():
        own[key].assign(value)
