"""A model's head: the last of its layers to be called that has trainable weights."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

import keras

from federated.trees import Tree
from tfgda import keras_internals
from tfgda.swapping import swapped


def _layers(layer: Any) -> Iterator[Any]:
    """Of a model and of the models within it, also where a layer wraps one."""
    if not any(isinstance(one, keras.Model) for one in keras_internals.all_layers(layer)):
        yield layer
        return
    for inner in keras_internals.inner_layers(layer):
        yield from _layers(inner)


@contextlib.contextmanager
def watching(model: Any) -> Iterator[list[tuple[Any, Tree]]]:
    """Lists the calls of trainable layers within it: the layer, and its first input."""
    calls = []

    def spy(layer: Any, call: Any, *args: Any, **kwargs: Any) -> Any:
        calls.append((layer, keras.tree.flatten((args, kwargs))[0]))
        return call(*args, **kwargs)

    with contextlib.ExitStack() as undo:
        for layer in dict.fromkeys(_layers(model)):
            if layer.trainable_weights:
                own = functools.partial(spy, layer, layer.call)
                undo.enter_context(swapped(layer, "call", own))
        yield calls
