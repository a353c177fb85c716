"""The labels that an attacker learns, in the form that the model's loss takes."""

from collections.abc import Callable
from typing import Any

import keras
import numpy as np

from federated.training.compatibility import loss_name, losses_of
from tfgda.errors import InputError


def relabelled(
    model: Any, outputs: Any, y: Any, mapping: Callable[[int], np.ndarray]
) -> np.ndarray:
    name = "".join(map(loss_name, losses_of(model)))
    if keras.tree.is_nested(outputs) or keras.tree.is_nested(y) or "crossentropy" not in name:
        raise InputError(
            "Flipping labels needs a model with one output and a cross-entropy loss. Flip signs."
        )
    if name.startswith("binary"):
        no, yes = mapping(2)
        return (no + (yes - no) * y).astype(y.dtype)
    classes = outputs.shape[-1]
    new = mapping(classes)
    if not name.startswith("sparse"):
        return y @ np.eye(classes, dtype=y.dtype)[new]
    # Any other number is one that the loss ignores.
    known = (y >= 0) & (y < classes)
    return np.where(known, new[np.where(known, y, 0).astype(int)], y).astype(y.dtype)
