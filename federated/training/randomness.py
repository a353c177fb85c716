"""Gives every source of randomness in a step a state that follows from the step's key."""

from collections.abc import Iterable
from typing import Any

import keras
import numpy as np
from keras import ops

from federated.training import batches
from federated.weights import Tensor


class Seeds:
    """The states of seed generators. Those that start alike stay alike, as they do in Keras.

    Attributes:
        unseeded: stands in for Keras's global generator, which calls without a seed use.
    """

    def __init__(self, variables: Iterable[Any]) -> None:
        self.unseeded = keras.random.SeedGenerator(0)
        self._streams = [(self.unseeded.state, -1)]
        self._by_start: dict[bytes, int] = {}
        self.add(variables)

    def add(self, variables: Iterable[Any]) -> None:
        for variable in variables:
            start = np.asarray(variable.numpy()).tobytes()
            stream = self._by_start.setdefault(start, len(self._streams) - 1)
            self._streams.append((variable, stream))

    def states(self, key: Tensor) -> list[tuple[Any, Tensor]]:
        return [
            (variable, batches.mix(key, ops.array([2 * stream, 2 * stream + 1], "int32")))
            for variable, stream in self._streams
        ]
