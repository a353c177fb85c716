"""What a model is to predict, and the loss, scores and calibration of its outputs, in NumPy."""

import dataclasses
import functools
from typing import Any

import keras
import numpy as np
from scipy import optimize, special
from sklearn import metrics

_TOP = 5
_LOG_FACTORS = -3.0, 3.0


@keras.saving.register_keras_serializable(package="tfgda")
class ScaledError(keras.metrics.MeanAbsoluteError):
    """In the labels' unit, of a model that trains on standardized ones."""

    def __init__(self, scale: float) -> None:
        super().__init__("mae")
        self.scale = scale

    def result(self) -> Any:
        return self.scale * super().result()

    def get_config(self) -> dict[str, Any]:
        return {"scale": self.scale}


@dataclasses.dataclass(frozen=True)
class Targets:
    """Labels are class numbers, rows of 0s and 1s, or a column of standardized quantities.

    Attributes:
        task: "multiclass", "multilabel" or "regression".
        names: of the classes or labels.
        mean, scale: that standardized the quantities.
        class_weights: what each class counts in training, if not alike.
    """

    task: str
    names: list[str]
    mean: float = 0.0
    scale: float = 1.0
    class_weights: np.ndarray | None = None

    @property
    def width(self) -> int:
        return max(len(self.names), 1)

    @property
    def headline(self) -> str:
        return "mae" if self.task == "regression" else "accuracy"

    def metrics(self) -> list[Any] | None:
        return [ScaledError(self.scale)] if self.task == "regression" else None

    def weights(self, y: np.ndarray) -> np.ndarray:
        """Of each row, with a mean of 1."""
        own = np.ones(len(y)) if self.class_weights is None else self.class_weights[y]
        return (own / own.mean()).astype("float32")

    def losses(self, outputs: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Of each row."""
        return self.losses_and_slopes(outputs, y)[0]

    def losses_and_slopes(self, outputs: np.ndarray, y: np.ndarray) -> tuple[Any, Any]:
        if self.task == "regression":
            return np.square(outputs - y)[:, 0], 2 * (outputs - y)
        if self.task == "multilabel":
            losses = np.logaddexp(0, outputs) - y * outputs
            return losses.mean(axis=1), (special.expit(outputs) - y) / self.width
        shifted, at = outputs - outputs.max(axis=1, keepdims=True), (np.arange(len(y)), y)
        totals = (slopes := np.exp(shifted)).sum(axis=1, keepdims=True)
        slopes /= totals
        slopes[at] -= 1
        return np.log(totals[:, 0]) - shifted[at], slopes

    def calibration(self, outputs: np.ndarray, y: np.ndarray) -> float:
        """The factor on the logits that fits these held-out rows best (Guo et al., 2017)."""
        if self.task == "regression" or not np.isfinite(outputs).all():
            return 1.0
        # Rows that are all right would call for certainty, so one more counts as a random label's.
        doubt, weights = 1 / (len(y) + 1), self.weights(y)
        is_one_of = self.task == "multiclass"
        chosen = outputs[np.arange(len(y)), y, None] if is_one_of else (2 * y - 1) * outputs / 2
        lead = np.mean(weights[:, None] * (chosen - is_one_of * outputs.mean(1, keepdims=True)))

        def loss(log_factor: float) -> float:
            factor = np.exp(log_factor)
            return np.mean(weights * self.losses(factor * outputs, y)) + doubt * factor * lead

        search = functools.partial(optimize.minimize_scalar, options={"xatol": 1e-2})
        return float(np.exp(search(loss, bounds=_LOG_FACTORS).x))

    def calibrated_losses(self, outputs: np.ndarray, y: np.ndarray) -> np.ndarray:
        """So that a model is not judged by how sure it is, which the calibration will mend."""
        return self.weights(y) * self.losses(self.calibration(outputs, y) * outputs, y)

    def scores(self, outputs: np.ndarray, y: np.ndarray) -> dict[str, float]:
        found = {"loss": self.losses(outputs, y).mean()}
        if self.task == "regression":
            errors = self.scale * np.abs(outputs - y)
            found |= {"mae": errors.mean(), "rmse": np.sqrt(np.square(errors).mean())}
        elif self.task == "multilabel":
            found["accuracy"] = np.mean((outputs > 0) == y)
            found["f1"] = metrics.f1_score(y, outputs > 0, average="micro", zero_division=0)
        else:
            found["accuracy"] = np.mean(outputs.argmax(axis=1) == y)
            if self.width > _TOP:
                likeliest = np.argsort(-outputs, axis=1, kind="stable")[:, :_TOP]
                found[f"top{_TOP}_accuracy"] = np.mean((likeliest == y[:, None]).any(axis=1))
        return {name: float(score) for name, score in found.items()}
