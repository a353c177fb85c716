"""The layers below the first that trains. Their outputs for a row, its features, never change."""

import collections
import contextlib
import functools
import inspect
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import keras
from keras import layers

from federated.trees import Tree
from federated.weights import Tensor
from tfgda import keras_internals
from tfgda.swapping import swapped

# A part with fewer weights is as quick to compute as its features are to fetch.
_LEAST_WEIGHTS = 2**16
_INPUT = "input"
_ALIKE_IN_TRAINING = layers.Dense, layers.EinsumDense, layers.Resizing, layers.CenterCrop


class Featured(NamedTuple):
    """Stands in for the inputs of some rows."""

    x: Tree  # None if nothing above the features reads it
    features: tuple[Tree, ...]


def _heeds_training(layer: Any) -> bool:
    """Whether the layer itself may draw, or otherwise act differently in training."""
    rates = [
        value
        for name, value in vars(layer).items()
        if ("rate" in name or "drop" in name) and isinstance(value, float)
    ]
    if rates or isinstance(layer, _ALIKE_IN_TRAINING):
        return any(rates)
    if isinstance(layer, layers.BatchNormalization):
        return layer.trainable
    if any(isinstance(value, keras.random.SeedGenerator) for value in vars(layer).values()):
        return True
    # A layer that holds others only passes it on.
    is_told = "training" in inspect.signature(layer.call).parameters
    return is_told and not (isinstance(layer, keras.Layer) and keras_internals.inner_layers(layer))


def _is_constant(layer: Any) -> bool:
    """Whether the layer itself does the same in every step, and in inference."""
    return (
        type(layer).__module__.startswith(("keras.", "keras_hub.", "tfgda.layers.transformer"))
        and not isinstance(layer, layers.Lambda)
        and not (_heeds_training(layer) or getattr(layer, "activity_regularizer", None))
    )


def _all_calls(model: Any) -> Iterator[Any]:
    """A layer that is no graph is taken to call each layer within it."""
    for operation, _, _ in keras_internals.calls_in(model):
        if keras_internals.calls_in(operation) or not isinstance(operation, keras.Layer):
            yield from (operation, *_all_calls(operation))
        else:
            yield from keras_internals.all_layers(operation)


class FrozenPart:
    """Of a model that is a graph. `changing` are the variables that a step changes.

    Attributes:
        last: the operations whose results are the features, unless keeping those gains nothing.
        needs_inputs: whether anything above the features reads the inputs, or their masks.
    """

    def __init__(self, model: Any, changing: Sequence[Any]) -> None:
        self._changing = set(map(id, changing))
        self._uses = collections.Counter(map(id, _all_calls(model)))
        self._read, self._size, self.needs_inputs = dict[int, Any](), 0, False
        if keras_internals.calls_in(model):
            self._note_read(self._follow(model, [_INPUT] * len(model.inputs)))
        self.last = list(self._read.values()) if self._size >= _LEAST_WEIGHTS else []

    def _note_read(self, sources: Sequence[Any]) -> None:
        self.needs_inputs |= any(source is _INPUT for source in sources)
        self._read |= {id(one): one for one in sources if one is not None and one is not _INPUT}

    def _is_frozen(self, operation: Any) -> bool:
        is_layer = isinstance(operation, keras.Layer)
        within = keras_internals.all_layers(operation) if is_layer else [operation]
        weights = map(id, operation.weights if is_layer else ())
        return (
            self._uses[id(operation)] == 1
            and self._changing.isdisjoint(weights)
            and all(map(_is_constant, within))
        )

    def _follow(self, graph: Any, given: Sequence[Any]) -> list[Any]:
        """For each of its outputs, the frozen operation that gives it, or None."""
        source = dict(zip(map(id, graph.inputs), given, strict=True))
        for operation, inputs, outputs in keras_internals.calls_in(graph):
            own = [source.get(id(tensor)) for tensor in inputs]
            self.needs_inputs |= any(keras_internals.mask_of(t) is not None for t in outputs)
            is_graph = keras_internals.calls_in(operation) and len(own) == len(operation.inputs)
            if is_graph and self._uses[id(operation)] == 1:
                results = self._follow(operation, own)
            elif all(one is not None for one in own) and self._is_frozen(operation):
                results = [operation] * len(outputs)
                if not isinstance(operation, keras.layers.Embedding):
                    self._size += sum(math.prod(w.shape) for w in getattr(operation, "weights", ()))
            else:
                self._note_read(own)
                results = [None] * len(outputs)
            source.update(zip(map(id, outputs), results, strict=True))
        return [source.get(id(tensor)) for tensor in graph.outputs]


@contextlib.contextmanager
def recording(operations: Sequence[Any]) -> Iterator[list[Tree]]:
    """Within it, a call of the model leaves here what these give."""
    results: list[Tree] = [None] * len(operations)

    def record(at: int, call: Any, *args: Any, **kwargs: Any) -> Tree:
        results[at] = call(*args, **kwargs)
        return results[at]

    with contextlib.ExitStack() as undo:
        for at, operation in enumerate(operations):
            own = functools.partial(record, at, operation.call)
            undo.enter_context(swapped(operation, "call", own))
        yield results


@contextlib.contextmanager
def giving(operations: Sequence[Any], features: Sequence[Tree]) -> Iterator[None]:
    """Within it they give these. Nothing then reads what is below, and the compiler drops it."""

    def give(result: Tensor, *_: Any, **__: Any) -> Tensor:
        return result

    with contextlib.ExitStack() as undo:
        for operation, result in zip(operations, features, strict=True):
            undo.enter_context(swapped(operation, "call", functools.partial(give, result)))
        yield
