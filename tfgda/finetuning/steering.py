"""The callback that sets the rates of `auto`, averages its weights, and ends it by validation."""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
from scipy import stats

from tfgda.callbacks.steps import StepCounter
from tfgda.finetuning.targets import Targets

_STEPS_BETWEEN_AVERAGES = 4
# The first step is so small that its effect is in proportion to its rate.
_TRIAL_RATE, _MOST_RATE = 1e-6, 1e-2
_MOST_STALLS, _RATE_AFTER_STALL = 3, 1 / 3
_CONFIDENCE, _LEAST_GAIN = 0.95, 0.01


class Plan(NamedTuple):
    """`drift` is how far a step may move the standardized features, as a root mean square."""

    drift: float
    backbone_rate: float | None  # in place of the one that the drift gives
    head_rate: float
    average: bool
    validation_freq: int  # at first; later a third of the steps since a stall
    is_fixed: bool
    stops: bool  # whether it ends the run once validation stalls


class Measures(NamedTuple):
    """Of the model as it is when they are called."""

    validate: Callable[[], np.ndarray]  # the outputs for the validation rows
    drift: Callable[[], float]
    test: Callable[[], Mapping[str, float]] | None


def _is_clear(gains: np.ndarray) -> bool:
    """Whether their mean is above 0, by a one-sided t-test."""
    if len(gains) < 2:
        return False
    return gains.mean() > stats.t.ppf(_CONFIDENCE, len(gains) - 1) * stats.sem(gains)


class Steering(StepCounter):
    """The model starts as the probe, and is given up only for one that is clearly better.

    Attributes:
        best_step: that of the kept weights; 0 for the probe.
        calibration: the factor that suits their logits.
        rate: of the backbone, before any stall.
    """

    def __init__(
        self, plan: Plan, measures: Measures, targets: Targets, y: np.ndarray, probed: np.ndarray
    ) -> None:
        super().__init__()
        self._plan, self._measures, self._targets, self._y = plan, measures, targets, y
        self._probe_losses = targets.calibrated_losses(probed, y)
        self._probe_scores = self._scores(probed)
        self.step, self.best_step, self.calibration = 0, 0, targets.calibration(probed, y)
        self.rate: float | None = plan.backbone_rate
        self._kept: list[np.ndarray] | None = None
        self._kept_loss, self._lowest_loss = self._probe_losses.mean(), math.inf
        self._misses = self._stalls = self._stalled_at = 0
        self._validated_at = self._averaged_at = self._began_at = 0

    def on_train_begin(self, logs: Any = None) -> None:
        super().on_train_begin(logs)
        self._kept, self._average = self._read(), self._read()
        self._tested = self._measures.test() if self._measures.test else {}
        self._note(self._probe_scores)

    def _read(self) -> list[np.ndarray]:
        return [np.array(variable.numpy()) for variable in self.model._changing()]

    def _write(self, values: list[np.ndarray]) -> None:
        for variable, value in zip(self.model._changing(), values, strict=True):
            variable.assign(value)

    def _scores(self, outputs: np.ndarray) -> dict[str, float]:
        factor = self._targets.calibration(outputs, self._y)
        return self._targets.scores(factor * outputs, self._y)

    def _note(self, scores: Mapping[str, float]) -> None:
        for name in ("loss", self._targets.headline):
            self.record.setdefault(f"val_{name}", {})[self.step] = scores[name]
            if self._tested:
                self.record.setdefault(f"progressive_{name}", {})[self.step] = self._tested[name]

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        share = _RATE_AFTER_STALL**self._stalls
        rate = _TRIAL_RATE if self.rate is None else share * self.rate
        self.model.optimizer.set_rates(share * self._plan.head_rate, rate)

    def _after_step(self, before: int, logs: Mapping[str, float]) -> None:
        if self.rate is None:
            self.model  # noqa: B018 (which on JAX fetches the weights from the running `fit`)
            slope = self._measures.drift() / _TRIAL_RATE
            self.rate = float(f"{self._plan.drift / max(slope, self._plan.drift / _MOST_RATE):.1e}")
            print(f"  training the backbone at a rate of {self.rate:g}", flush=True)
        plan = self._plan
        wait = (
            plan.validation_freq
            if plan.is_fixed
            else max(plan.validation_freq, (self.step - self._stalled_at) // 3)
        )
        if self.step - self._validated_at >= wait:
            self._validate()
        elif plan.average and self.step - self._averaged_at >= _STEPS_BETWEEN_AVERAGES:
            self._update_average(self._read())

    def _update_average(self, current: list[np.ndarray]) -> None:
        """Polynomial decay (Shamir and Zhang, 2013): it spans about the last tenth of the steps."""
        steps = np.arange(self._averaged_at, self.step) + 1 - self._began_at
        kept = float(np.prod(1 - 9 / (steps + 8))) if self._plan.average else 0
        self._averaged_at = self.step
        self._average = [
            (kept * old + (1 - kept) * new).astype(new.dtype)
            for old, new in zip(self._average, current, strict=True)
        ]

    def _beats_probe(self, losses: np.ndarray, scores: Mapping[str, float]) -> bool:
        is_as_accurate = scores.get("accuracy", 0) >= self._probe_scores.get("accuracy", 0)
        return is_as_accurate and _is_clear(self._probe_losses - losses)

    def _validate(self) -> None:
        current, self._validated_at = self._read(), self.step
        self._update_average(current)
        self._write(self._average)
        outputs = self._measures.validate()
        if not np.isfinite(outputs).all():
            return self._write(current)
        losses, scores = self._targets.calibrated_losses(outputs, self._y), self._scores(outputs)
        if (loss := losses.mean()) < self._kept_loss and self._beats_probe(losses, scores):
            self.best_step, self._kept, self._kept_loss = self.step, self._average, loss
            self.calibration = self._targets.calibration(outputs, self._y)
            self._tested = self._measures.test() if self._measures.test else {}
        self._note(scores)
        print(f"  step {self.step}: {describe(scores)}", flush=True)
        is_new_low, is_harmed = (
            loss < (1 - _LEAST_GAIN) * self._lowest_loss,
            _is_clear(losses - self._probe_losses),
        )
        self._lowest_loss = loss if is_new_low else self._lowest_loss
        self._misses = 0 if is_new_low else self._misses + 1
        # One miss may be noise, unless the probe did clearly better.
        if self._misses > (not is_harmed):
            self._misses, self._stalls = 0, min(self._stalls + 1, _MOST_STALLS)
            self._stalled_at = self.step
            self.model.stop_training |= self._plan.stops and self._stalls == _MOST_STALLS
            if is_harmed:
                current = self._average = self._kept or current
                self._lowest_loss, self._began_at = math.inf, self.step
        return self._write(current)

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        if self._validated_at != self.step:
            self._validate()

    def restore(self) -> None:
        if self._kept is not None:
            self._write(self._kept)


def describe(scores: Mapping[str, float]) -> str:
    own = f"error {scores['mae']:.4g}" if "mae" in scores else f"accuracy {scores['accuracy']:.1%}"
    return f"validation {own}, loss {scores['loss']:.4f}"
