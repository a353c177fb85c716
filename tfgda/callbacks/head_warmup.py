"""Trains the head alone at first (Varno's thesis, sections 5.6 and 6.4.3)."""

from collections.abc import Mapping
from typing import Any

from tfgda.callbacks import scoring
from tfgda.callbacks.steps import StepCounter
from tfgda.errors import InputError, check_count, check_number
from tfgda.transfer.model import adapted


class HeadWarmup(StepCounter):
    """Holds the backbone for some steps, or until the head stops gaining, within one `fit`.

    `HeadWarmup()` is chapter 5's rule, `HeadWarmup(validation_data=...)` chapter 6's, and
    `HeadWarmup(many_steps)` is LP-FT. Batch normalization keeps the model's `batch_norm` setting.

    Args:
        steps: how long to hold the backbone. By default 1; with `validation_data`, no limit.
        validation_data: `(x, y)` or a dataset, scored every `patience` steps.
        min_gain: the backbone is released when `monitor` gains less than this in those steps.
        patience: the steps between validations.
        monitor: the validation metric.
        mode: "max", "min", or "auto" to go by the metric's name.

    Attributes:
        released_at: the last step that left the backbone alone, or None while it is held.
    """

    def __init__(
        self,
        steps: int | None = None,
        *,
        validation_data: Any = None,
        min_gain: float = 0.01,
        patience: int = 10,
        monitor: str = "val_accuracy",
        mode: str = "auto",
    ) -> None:
        super().__init__()
        if steps is None and validation_data is None:
            steps = 1
        self.steps = None if steps is None else check_count("steps", steps)
        self.min_gain = check_number("min_gain", min_gain)
        self.patience = check_count("patience", patience)
        self.monitor, self._sign = monitor, scoring.sign(monitor, mode)
        self._validation_data = validation_data
        self.released_at: int | None = None

    def on_train_begin(self, logs: Any = None) -> None:
        super().on_train_begin(logs)
        model = adapted(self.model, "HeadWarmup")
        if model.steps_per_execution != 1:
            raise InputError("HeadWarmup acts between steps. Compile with steps_per_execution=1.")
        if self.step == 0:
            self.released_at = None
        if self.released_at is None and (self.steps is None or self.step < self.steps):
            model.hold_backbone(True)
            self._last_score = self._score()
        elif self.released_at is None:
            self.released_at = self.steps

    def _score(self) -> float:
        if self._validation_data is None:
            return 0.0
        result = scoring.scores(self.model, self._validation_data)
        return self._sign * scoring.monitored(result, self.monitor)

    def _after_step(self, before: int, logs: Mapping[str, float]) -> None:
        if self.released_at is not None:
            return
        done = self.steps is not None and self.step >= self.steps
        if not done and self._validation_data is not None and self.step % self.patience == 0:
            score = self._score()
            done, self._last_score = score - self._last_score < self.min_gain, score
        if done:
            self.released_at = self.step
            self.model.hold_backbone(False)
