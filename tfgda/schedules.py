"""Schedules for a run of known length. Past its end, each keeps its last value."""

from typing import Any

import keras
from keras import ops
from keras.optimizers.schedules import LearningRateSchedule

from tfgda.errors import check_count, check_number

__all__ = ["REX", "Demon", "OneCycle"]


class _Budgeted(LearningRateSchedule):
    def __init__(self, total_steps: int) -> None:
        self.total_steps = check_count("total_steps", total_steps)

    def _left(self, step: Any) -> Any:
        """The share of the run that is still to come."""
        return ops.maximum(1 - ops.cast(step, "float32") / self.total_steps, 0)

    def get_config(self) -> dict[str, Any]:
        return dict(vars(self))


@keras.saving.register_keras_serializable(package="tfgda")
class REX(_Budgeted):
    """η(1 − s)/(1 − s/2) after a share s of the steps (Chen, Wolfe and Kyrillidis, 2022).

    >>> round(float(REX(0.3, total_steps=100)(50)), 3)
    0.2
    """

    def __init__(self, initial_learning_rate: float, total_steps: int) -> None:
        self.initial_learning_rate = check_number("initial_learning_rate", initial_learning_rate)
        super().__init__(total_steps)

    def __call__(self, step: Any) -> Any:
        left = self._left(step)
        return self.initial_learning_rate * 2 * left / (1 + left)


@keras.saving.register_keras_serializable(package="tfgda")
class OneCycle(_Budgeted):
    """A straight line from `ends` to `middle` at half of the steps, and back (Smith, 2018).

    Args:
        middle: the highest learning rate, or the lowest momentum, such as 0.85.
        total_steps: of the run.
        ends: by default a tenth of `middle`. For momentum, such as 0.95.
    """

    def __init__(self, middle: float, total_steps: int, ends: float | None = None) -> None:
        self.middle = check_number("middle", middle)
        self.ends = self.middle / 10 if ends is None else check_number("ends", ends)
        super().__init__(total_steps)

    def __call__(self, step: Any) -> Any:
        return self.middle + (self.ends - self.middle) * ops.abs(2 * self._left(step) - 1)


@keras.saving.register_keras_serializable(package="tfgda")
class Demon(_Budgeted):
    """A momentum β whose β/(1 − β) falls to 0 in a straight line (Chen et al., 2022)."""

    def __init__(self, initial_momentum: float, total_steps: int) -> None:
        self.initial_momentum = check_number("momentum", initial_momentum, 0.9999)
        super().__init__(total_steps)

    def __call__(self, step: Any) -> Any:
        kept = self.initial_momentum * self._left(step)
        return kept / (1 - self.initial_momentum + kept)
