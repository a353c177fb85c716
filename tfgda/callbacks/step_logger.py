"""Writes what is measured by step to a CSV file and to TensorBoard."""

import csv
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tfgda.callbacks.events import Events
from tfgda.callbacks.steps import StepCounter
from tfgda.errors import InputError


class StepLogger(StepCounter):
    """Adds each step's training metrics to `history.steps`, and writes all of that out.

    The training metrics are Keras's: means since the epoch began. Its place among the callbacks
    does not matter.

    Args:
        csv_path: a file with a row for each step. A later `fit` with this callback appends to it.
        tensorboard_dir: a folder for TensorBoard.
    """

    def __init__(
        self,
        csv_path: str | os.PathLike[str] | None = None,
        tensorboard_dir: str | os.PathLike[str] | None = None,
    ) -> None:
        super().__init__()
        self._path = None if csv_path is None else Path(csv_path)
        if self._path is not None and self._path.exists():
            raise InputError(f"{self._path} exists already. Choose another file, or remove it.")
        self._tensorboard_dir = tensorboard_dir
        self._columns: list[str] = []
        self._written = -1

    def on_train_begin(self, logs: Any = None) -> None:
        super().on_train_begin(logs)
        self._written, self._events = self.step if self._columns else -1, None
        if self._tensorboard_dir is not None:
            self._events = Events(self._tensorboard_dir)

    def _after_step(self, before: int, logs: Mapping[str, float]) -> None:
        for name, value in logs.items():
            if isinstance(value, float):
                self.record.setdefault(name, {})[self.step] = value
        # Later callbacks have yet to measure this step.
        self._write(before)

    def on_train_end(self, logs: Any = None) -> None:
        self._write(self.step)
        if self._events is not None:
            self._events.close()

    def _write(self, last: int) -> None:
        for step in range(self._written + 1, last + 1):
            row = {name: values[step] for name, values in self.record.items() if step in values}
            if row:
                self._log(step, row)
        self._written = last

    def _log(self, step: int, row: Mapping[str, float]) -> None:
        if self._path is not None:
            self._write_row(self._path, step, row)
        if self._events is not None:
            self._events.log(step, row)

    def _write_row(self, path: Path, step: int, row: Mapping[str, float]) -> None:
        new = not self._columns
        if new:
            self._columns = ["step", *self.record]
            path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("x" if new else "a", encoding="utf-8", newline="") as file:
            writer = csv.DictWriter(file, self._columns, extrasaction="ignore")
            if new:
                writer.writeheader()
            writer.writerow({"step": step, **row})
