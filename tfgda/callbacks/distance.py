"""How far fine-tuning has moved the pretrained weights."""

import math
from typing import Any

import numpy as np

from tfgda.callbacks.steps import Measurement
from tfgda.transfer.model import adapted


class Distance(Measurement):
    """Logs `distance`: the Euclidean distance of the backbone's parameters from their start.

    The start is where this callback first found them. Moving statistics do not count.

    Args:
        every: the steps between measurements. By default the Fibonacci numbers.
    """

    def __init__(self, *, every: int | None = None) -> None:
        super().__init__(every)
        self._start: dict[int, np.ndarray] = {}

    def _measure(self) -> dict[str, float]:
        squares = 0.0
        for variable in adapted(self.model, "Distance")._backbone_parameters():
            value: Any = variable.numpy()
            if id(variable) not in self._start:
                self._start[id(variable)] = value.copy()
            squares += float(np.square(value - self._start[id(variable)], dtype="float64").sum())
        return {"distance": math.sqrt(squares)}
