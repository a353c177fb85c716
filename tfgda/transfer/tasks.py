"""The kinds of task that a head can serve, with a loss and metrics that suit its logits."""

from typing import Any

import keras
from keras import losses, metrics

from tfgda.errors import InputError, check_choice, check_count

TASKS = ("multiclass", "binary", "multilabel", "regression")
_FROM_LOGITS = {
    "sparse_categorical_crossentropy": losses.SparseCategoricalCrossentropy,
    "categorical_crossentropy": losses.CategoricalCrossentropy,
    "binary_crossentropy": losses.BinaryCrossentropy,
}


def width(task: str, num_classes: int) -> int:
    """How many outputs the head has."""
    check_choice("task", task, TASKS)
    count = check_count("num_classes", num_classes, 2 if task == "multiclass" else 1)
    if task == "binary" and count > 2:
        raise InputError(f"A binary task has two classes, not {count}. Is it multilabel?")
    return 1 if task == "binary" else count


def loss_for(task: str, given: Any) -> Any:
    """The task's loss if none is `given`. A cross-entropy given by name takes logits."""
    if task == "regression":
        return given or "mean_squared_error"
    if given is None:
        given = "sparse_categorical_crossentropy" if task == "multiclass" else "binary_crossentropy"
    name = given if isinstance(given, str) else getattr(given, "__name__", None)
    if name in _FROM_LOGITS:
        return _FROM_LOGITS[name](from_logits=True)
    if getattr(given, "from_logits", True) is False:
        raise InputError(
            f"The model outputs logits. Give {type(given).__name__}(from_logits=True)."
        )
    return given


def metrics_for(task: str, given: Any) -> Any:
    """The task's metrics if none are `given`. Yes-or-no accuracy divides logits at 0, not 0.5."""
    if given is None:
        return metrics_for(task, ["mean_absolute_error" if task == "regression" else "accuracy"])
    if task not in ("binary", "multilabel"):
        return given

    def at_zero(metric: Any) -> Any:
        named = isinstance(metric, str) and metric in ("accuracy", "acc", "binary_accuracy")
        return metrics.BinaryAccuracy(metric, threshold=0.0) if named else metric

    return keras.tree.map_structure(at_zero, given)
