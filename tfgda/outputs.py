"""Reads a classifier's outputs, whatever their form."""

from collections.abc import Sequence

import keras
import numpy as np
from scipy import special

from tfgda.transfer.model import AdaptedModel


def are_probabilities(outputs: np.ndarray) -> bool:
    """Whether a classifier's outputs look like probabilities, and not like logits."""
    sums = outputs.shape[1] == 1 or np.allclose(outputs.sum(axis=1), 1, atol=1e-2)
    return bool(sums and outputs.min() >= 0 and outputs.max() <= 1)


def unweighted(probabilities: np.ndarray, class_weights: Sequence[float] | None) -> np.ndarray:
    """Training on weighted classes multiplies each one's odds by its weight. This undoes that."""
    if not class_weights:
        return probabilities
    weights = [*class_weights, *[1] * probabilities.shape[1]][: probabilities.shape[1]]
    odds = probabilities / np.where(weights, weights, 1)
    return odds / odds.sum(axis=1, keepdims=True)


def probabilities(model: keras.Model, outputs: np.ndarray) -> np.ndarray:
    """A column for each class, whether the model gives logits or not, and one output or several."""
    outputs = outputs.astype("float64")
    logits = isinstance(model, AdaptedModel) or getattr(
        getattr(model, "loss", None), "from_logits", False
    )
    if logits or not are_probabilities(outputs):
        single = outputs.shape[1] == 1
        outputs = special.expit(outputs) if single else special.softmax(outputs, axis=1)
    return np.hstack([1 - outputs, outputs]) if outputs.shape[1] == 1 else outputs
