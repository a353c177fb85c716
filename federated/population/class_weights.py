"""Weights of classes as weights of rows, as in Keras's `fit`."""

import numbers
from collections.abc import Hashable, Mapping
from typing import Any

import keras
import numpy as np

from federated.population import lazy
from federated.population.examples import Examples
from tfgda.errors import InputError, check_number


def _classes(examples: Examples) -> np.ndarray:
    y = examples.y
    if not isinstance(y, np.ndarray) or y.ndim > 2 or (y.size == len(y) and (y % 1).any()):
        raise InputError(
            "class_weight needs a single output with a class for each row. "
            "Give each client a sample_weight instead."
        )
    one_hot = y.ndim == 2 and y.shape[1] > 1
    return y.argmax(axis=1) if one_hot else y.ravel().astype(int)


def resolve(class_weight: Any, clients: Mapping[Hashable, Examples]) -> dict[int, float]:
    """Each class's weight. "balanced" gives every class of the `clients` the same total."""
    if class_weight is None:
        return {}
    if isinstance(class_weight, Mapping) and all(
        isinstance(label, numbers.Integral) for label in class_weight
    ):
        return {int(k): check_number(f"class_weight[{k}]", v) for k, v in class_weight.items()}
    if not isinstance(class_weight, str) or class_weight != "balanced":
        raise InputError(
            f"class_weight must be 'balanced' or a dict from class numbers to weights, "
            f"got {class_weight!r}."
        )
    return balanced(np.concatenate(list(map(_classes, clients.values()))))


def balanced(labels: np.ndarray) -> dict[int, float]:
    classes, counts = np.unique(labels, return_counts=True)
    return dict(zip(classes.tolist(), (counts.mean() / counts).tolist(), strict=True))


def apply(
    weights: Mapping[int, float], clients: Mapping[Hashable, Examples]
) -> Mapping[Hashable, Examples]:
    """A class that is not listed has weight 1. Weights that rows have already are multiplied."""

    def weighted(_: Hashable, examples: Examples) -> Examples:
        classes, inverse = np.unique(_classes(examples), return_inverse=True)
        rows = np.array([weights.get(c, 1) for c in classes], keras.config.floatx())[inverse]
        own = examples.sample_weight
        return examples._replace(sample_weight=rows if own is None else (own.T * rows).T)

    return lazy.map_clients(weighted, clients) if weights else clients
