"""The losses of the stock models, in NumPy. Each gives the rows' losses and their gradients."""

from collections.abc import Callable

import numpy as np
from scipy import special

from federated.sums import at_site

#: Takes outputs and targets. Their last axis is a model's outputs, and the losses lack it.
Loss = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]


@at_site
def squared(outputs: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    errors = outputs - targets
    return np.square(errors[..., 0]) / 2, errors


@at_site
def cross_entropy(logits: np.ndarray, one_hot: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    shifted = logits - logits.max(axis=-1, keepdims=True)
    odds = np.exp(shifted)
    sums = np.einsum("...k->...", odds)
    return np.log(sums) - np.einsum("...k,...k", shifted, one_hot), odds / sums[..., None] - one_hot


@at_site
def hazards(logits: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The `targets` are those of `tfgda.survival`."""
    at_risk, events = np.abs(targets), targets < 0
    losses = at_risk * np.logaddexp(0, logits) - events * logits
    return np.einsum("...k->...", losses), at_risk * special.expit(logits) - events
