"""Checks that a copied graph computes what its source does."""

import inspect
from collections.abc import Mapping
from typing import Any

import keras
import numpy as np
from keras import ops

from tfgda import keras_internals
from tfgda.errors import InputError

# For an axis of any size: room for strides and pooling, or else within a table of positions.
_FREE_SIZES = 96, 4


def _example(tensor: Any, free: int) -> Any:
    shape = [tensor.shape[0] or 1, *(size or free for size in tensor.shape[1:])]
    # Ones serve as ids and as masks.
    is_float = "float" in tensor.dtype
    values = np.random.default_rng(0).normal(size=shape) if is_float else np.ones(shape)
    return ops.convert_to_tensor(values.astype(tensor.dtype))


def _differ(first: Any, second: Any) -> bool:
    for one, other in zip(*map(keras.tree.flatten, (first, second)), strict=True):
        tolerance = 2e-2 if "16" in str(one.dtype) else 1e-4
        one, other = np.asarray(one, "float64"), np.asarray(other, "float64")
        allowed = tolerance * np.abs(one).max(initial=0)
        if one.shape != other.shape or (np.abs(one - other) > allowed).any():
            return True
    return False


def _draws(layer: Any) -> bool:
    """As Keras's augmentations do unless told otherwise. Two flips may agree by chance."""
    training = inspect.signature(layer.call).parameters.get("training")
    return bool(training and training.default is True) and any(
        map(keras_internals.is_seed, layer.variables)
    )


def check(inputs: Any, outputs: Any, sources: Mapping[int, Any]) -> None:
    """Runs each layer beside its source, which `sources` has under the copy's id."""

    def call(copy: Any, *args: Any, **kwargs: Any) -> Any:
        result, source = copy(*args, **kwargs), sources.get(id(copy))
        if source is None or _draws(source):
            return result
        expected = source(*args, **kwargs)
        if _differ(expected, result) and not _differ(expected, source(*args, **kwargs)):
            raise InputError(
                f"A copy of the layer {source.name} gives other outputs than it does. Make "
                f"the get_config of {type(source).__name__} return all that it depends on."
            )
        return result

    graph = keras.Model(inputs, outputs)
    takes_ids = all("int" in x.dtype and len(x.shape) == 2 for x in graph.inputs)
    for free in _FREE_SIZES[takes_ids:]:
        try:
            # The scope keeps the source's random state as it is.
            with keras.StatelessScope(), keras_internals.with_global_generator(None):
                keras_internals.run_graph(graph, [_example(x, free) for x in graph.inputs], call)
            return
        except InputError:
            raise
        except Exception:  # a made-up example need not suit the model; backends differ in kinds
            continue
