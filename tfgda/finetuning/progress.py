"""Follows a fine-tuning step by step."""

import math
import sys
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tfgda.callbacks import StepLogger
from tfgda.callbacks.steps import StepCounter
from tfgda.runs.tracking import Listeners

_LINES_WITHOUT_A_TERMINAL = 5


class Progress(StepCounter):
    """Makes the logs those of one step, not means since the first, and stops a diverged run.

    Attributes:
        seconds: spent on steps and their measurements, also before a resume.
    """

    def __init__(self, steps: int | None) -> None:
        super().__init__()
        self._steps, self.diverged, self.seconds = steps, False, 0.0
        self._lap = self._laps()

    @staticmethod
    def _laps() -> Any:
        """An object, so that no checkpoint takes the clock's reading for state."""
        last = time.perf_counter()
        while True:
            before, last = last, time.perf_counter()
            yield last - before

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        self.model.reset_metrics()
        self.seconds += next(self._lap)

    def _after_step(self, before: int, logs: Mapping[str, float]) -> None:
        self.seconds += next(self._lap)
        if not math.isfinite(logs["loss"]):
            self.model.stop_training = self.diverged = True
        every = self._steps and math.ceil(self._steps / _LINES_WITHOUT_A_TERMINAL)
        if every and not sys.stdout.isatty() and self.step % every == 0:
            print(f"  step {self.step}/{self._steps}: loss {logs['loss']:.4f}", flush=True)


class Relay(StepLogger):
    """Writes `metrics.csv`, and passes each of its rows on."""

    def __init__(self, path: Path, steps: int, listeners: Listeners) -> None:
        super().__init__(path)
        self._steps, self._listeners = steps, listeners

    def _log(self, step: int, row: Mapping[str, float]) -> None:
        super()._log(step, row)
        if self._listeners(step, self._steps, row):
            self.model.stop_training = True
