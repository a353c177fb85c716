"""Gives every source of randomness in a step a state that follows from the step's key."""

import contextlib
import functools
import itertools
import math
import zlib
from collections.abc import Iterable, Iterator
from typing import Any

import keras
import numpy as np
from keras import ops

from federated.training import batches
from federated.weights import Tensor
from tfgda import keras_internals
from tfgda.swapping import swapped


class Seeds:
    """The states of seed generators. Those that start alike stay alike, as they do in Keras.

    Attributes:
        unseeded: stands in for Keras's global generator, which calls without a seed use.
    """

    def __init__(self, variables: Iterable[Any]) -> None:
        self.unseeded = keras.random.SeedGenerator(0)
        self._streams = [(self.unseeded.state, -1)]
        self.add(variables)

    def add(self, variables: Iterable[Any]) -> None:
        def start(variable: Any) -> bytes:
            return np.asarray(variable.numpy()).tobytes()

        by_start = {start(variable): stream for variable, stream in self._streams[1:]}
        for variable in variables:
            stream = by_start.setdefault(start(variable), len(self._streams) - 1)
            self._streams.append((variable, stream))

    def states(self, key: Tensor) -> list[tuple[Any, Tensor]]:
        return [
            (variable, batches.mix(key, ops.array([2 * stream, 2 * stream + 1], "int32")))
            for variable, stream in self._streams
        ]


def _dropout(layer: Any, inputs: Tensor, training: bool = False) -> Tensor:
    if not training:
        return inputs
    first, second = ops.unstack(ops.cast(layer.seed_generator.next(), "int32"))
    shape = ops.shape(inputs)
    positions = ops.reshape(ops.arange(math.prod(shape), dtype="int32"), shape)
    draws = batches.mix(batches.mix(second, first), batches.mix(first, positions))
    kept = draws >= int(layer.rate * 2**31)
    return ops.where(kept, inputs * (1 / (1 - layer.rate)), ops.zeros((), inputs.dtype))


@contextlib.contextmanager
def hashed_dropout(model: Any) -> Iterator[None]:
    """Within it, `Dropout` draws by a hash. XLA's own generator can take a quarter of a step."""
    with contextlib.ExitStack() as undo:
        for layer in keras_internals.all_layers(model):
            if type(layer) is keras.layers.Dropout and 0 < layer.rate < 1 and not layer.noise_shape:
                undo.enter_context(swapped(layer, "call", functools.partial(_dropout, layer)))
        yield


class _Keyed:
    def __init__(self, keys: tuple[Tensor | int, ...]) -> None:
        self._keys, self._draws = keys, itertools.count()

    def next(self, ordered: bool = True) -> Tensor:
        # Mixed only now, so that the seed enters no program that does not draw.
        state = ops.array([0, 1], "int32")
        for key in (*self._keys, next(self._draws)):
            state = batches.mix(
                state, ops.cast(key % 2**31 if isinstance(key, int) else key, "int32")
            )
        return ops.cast(state, keras_internals.random_seed_dtype())


def drawing(purpose: str, *keys: Tensor | int) -> contextlib.AbstractContextManager[None]:
    """Within it, a hook's unseeded draws follow from these integers, or pairs of them."""
    return keras_internals.with_global_generator(_Keyed((zlib.crc32(purpose.encode()), *keys)))
