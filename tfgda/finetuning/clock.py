"""Keeps a fine-tuning within its time limit."""

import math
import statistics
import time
import types
from collections.abc import Callable
from typing import Any

import keras

# A step costs about so many passes over its batch; fewer if lower layers are frozen.
_PASSES_IN_A_STEP = 2
_STEPS_TIMED = 9


class Clock:
    """Of a command or of one of its trials, from `began` on the monotonic clock."""

    def __init__(self, began: float, limit: float | None) -> None:
        self.began, self.end = began, began + (math.inf if limit is None else limit)

    @property
    def left(self) -> float:
        return self.end - time.monotonic()

    @property
    def spent(self) -> float:
        return time.monotonic() - self.began

    def share(self, part: float, reserve: float = 0) -> "Clock":
        """Ends after this `part` of what is left beside the `reserve`."""
        return Clock(self.began, self.spent + part * (self.left - reserve))


class Deadline(keras.callbacks.Callback):
    """Ends the training in time for what follows it.

    Args:
        clock: the trial's.
        reserve: from the seconds that scoring an example may take, those to keep back.
    """

    def __init__(self, clock: Clock, reserve: Callable[[float], float], batch_size: int) -> None:
        super().__init__()
        self._clock, self._reserve, self._batch_size = clock, reserve, batch_size
        # In an object, so that no checkpoint takes the clock's readings for state.
        self._timed = types.SimpleNamespace(began=0.0, seconds=[])

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        self._timed.began = time.monotonic()

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        timed = self._timed
        timed.seconds = [*timed.seconds[-_STEPS_TIMED:], time.monotonic() - timed.began]
        # The first step is mostly compiling.
        step = statistics.median_low(timed.seconds) if batch else 0
        if self._clock.left < step + self._reserve(step / self._batch_size / _PASSES_IN_A_STEP):
            self.model.stop_training = True
