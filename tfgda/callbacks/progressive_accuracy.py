"""Progressive test accuracy (Varno's thesis, section 6.4.1)."""

import math
from collections.abc import Mapping
from typing import Any

from tfgda.callbacks import scoring
from tfgda.callbacks.steps import Measurement, passed
from tfgda.errors import check_count


class ProgressiveAccuracy(Measurement):
    """Keeps the best weights by validation, and logs their test metrics as `progressive_*`.

    Args:
        validation_data: `(x, y)` or a dataset. Its metrics are logged as `val_*`.
        test_data: the same, or None only to keep the best weights.
        every: the steps between tests. By default the Fibonacci numbers.
        validation_freq: the most steps between validations. Each test has one too.
        monitor: the validation metric that decides. Of equals, the later weights win.
        mode: "max", "min", or "auto" to go by the metric's name.
        restore_best_weights: whether `fit` ends on the best weights.

    Attributes:
        best_step: the step of the best weights.
    """

    def __init__(
        self,
        validation_data: Any,
        test_data: Any = None,
        *,
        every: int | None = None,
        validation_freq: int = 10,
        monitor: str = "val_accuracy",
        mode: str = "auto",
        restore_best_weights: bool = False,
    ) -> None:
        super().__init__(every)
        self.validation_freq = check_count("validation_freq", validation_freq)
        self.monitor, self.restore_best_weights = monitor, restore_best_weights
        self._validation_data, self._test_data = validation_data, test_data
        self._sign = scoring.sign(monitor, mode)

    def on_train_begin(self, logs: Any = None) -> None:
        self.best_step, self._best = 0, -math.inf
        self._best_weights: list[Any] | None = None
        self._tested: dict[str, float] | None = None
        super().on_train_begin(logs)

    def _after_step(self, before: int, logs: Mapping[str, float]) -> None:
        if passed(self.every, before, self.step):
            super()._after_step(before, logs)
        elif passed(self.validation_freq, before, self.step):
            self._validate()

    def _validate(self) -> dict[str, float]:
        result = scoring.scores(self.model, self._validation_data)
        score = self._sign * scoring.monitored(result, self.monitor)
        # Weights that have diverged can still tie on accuracy.
        if (score >= self._best and math.isfinite(result["loss"])) or self._best_weights is None:
            self.best_step, self._best, self._tested = self.step, score, None
            self._best_weights = self.model.get_weights()
        values = {f"val_{name}": value for name, value in result.items()}
        self._note(values)
        return values

    def _measure(self) -> dict[str, float]:
        validated = self._validate()
        if self._test_data is None:
            return validated
        if self._tested is None:
            self._tested = self._test_best()
        return validated | {f"progressive_{name}": value for name, value in self._tested.items()}

    def _test_best(self) -> dict[str, float]:
        if self.best_step == self.step:
            return scoring.scores(self.model, self._test_data)
        current = self.model.get_weights()
        self.model.set_weights(self._best_weights)
        try:
            return scoring.scores(self.model, self._test_data)
        finally:
            self.model.set_weights(current)

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        # What `fit` measured on validation data of its own stays.
        own = dict(logs or {})
        super().on_epoch_end(epoch, logs)
        if logs is not None:
            logs.update(own)

    def restore(self) -> None:
        """Gives the model the best weights so far."""
        if getattr(self, "_best_weights", None) is not None:
            self.model.set_weights(self._best_weights)

    def on_train_end(self, logs: Any = None) -> None:
        if self.restore_best_weights:
            self.restore()
