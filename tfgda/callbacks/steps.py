"""The base of the callbacks that measure by step, and the record that they share."""

from collections.abc import Mapping
from typing import Any

import keras

from tfgda.errors import check_count

#: For each name, its value at each step where it was measured.
StepRecord = dict[str, dict[int, float]]


def record_of(history: keras.callbacks.History) -> StepRecord:
    return vars(history).setdefault("steps", {})


def rows_of(record: StepRecord) -> list[dict[str, float]]:
    steps = sorted({step for values in record.values() for step in values})
    return [{"step": at} | {n: own[at] for n, own in record.items() if at in own} for at in steps]


def passed(every: int | None, before: int, step: int) -> bool:
    """Whether a multiple of `every`, or for None a Fibonacci number, lies in (before, step]."""
    if every is not None:
        return step // every > before // every
    current, following = 1, 2
    while current <= before:
        current, following = following, current + following
    return current <= step


class StepCounter(keras.callbacks.Callback):
    """Counts steps across epochs. A later `fit` goes on from the optimizer's count."""

    def on_train_begin(self, logs: Any = None) -> None:
        self.step = int(self.model.optimizer.iterations)
        self.record = record_of(self.model.history)

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self._epoch_start = self.step

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        # More than one step has passed under `steps_per_execution`.
        before, self.step = self.step, self._epoch_start + batch + 1
        self._after_step(before, logs or {})

    def _after_step(self, before: int, logs: Mapping[str, float]) -> None:
        raise NotImplementedError


class Measurement(StepCounter):
    """Measures before the first step, whenever it is due, and at the end of each epoch.

    Values go to `history.steps`, and each epoch's last to the epoch's logs.
    """

    def __init__(self, every: int | None) -> None:
        super().__init__()
        self.every = None if every is None else check_count("every", every)

    def _measure(self) -> Mapping[str, float]:
        raise NotImplementedError

    def on_train_begin(self, logs: Any = None) -> None:
        super().on_train_begin(logs)
        self._take()

    def _after_step(self, before: int, logs: Mapping[str, float]) -> None:
        if passed(self.every, before, self.step):
            self._take()

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        if self._taken_at != self.step:
            self._take()
        if logs is not None:
            logs.update(self._latest)

    def _take(self) -> None:
        self._latest, self._taken_at = self._measure(), self.step
        self._note(self._latest)

    def _note(self, values: Mapping[str, float]) -> None:
        for name, value in values.items():
            self.record.setdefault(name, {})[self.step] = float(value)
