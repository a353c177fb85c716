"""The kinds of task that a head can serve, with a loss and metrics that suit its logits."""

import functools
from typing import Any

import keras
from keras import losses, metrics

from tfgda.errors import InputError, check_choice, check_count

TASKS = ("multiclass", "binary", "multilabel", "regression")
# Keras would divide these at 0.5.
_METRICS_ON_LOGITS = {
    **dict.fromkeys(
        ("accuracy", "acc", "binaryaccuracy"),
        functools.partial(metrics.BinaryAccuracy, threshold=0.0),
    ),
    "precision": functools.partial(metrics.Precision, thresholds=0.0),
    "recall": functools.partial(metrics.Recall, thresholds=0.0),
    "auc": functools.partial(metrics.AUC, from_logits=True),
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
    return keras.tree.map_structure(_on_logits, given)


def _on_logits(loss: Any) -> Any:
    if isinstance(loss, losses.Loss):
        if getattr(loss, "from_logits", True) is False:
            kind = type(loss).__name__
            raise InputError(f"The model outputs logits. Give {kind}(from_logits=True).")
        return loss
    found = losses.get(loss)
    # A function such as binary_crossentropy has a class of the same words.
    name = getattr(found, "__name__", type(found).__name__).replace("_", "").lower()
    kinds = {n.lower(): getattr(losses, n) for n in dir(losses) if n.endswith("Crossentropy")}
    return kinds[name](from_logits=True) if name in kinds else loss


def metrics_for(task: str, given: Any) -> Any:
    """The task's metrics if none are `given`. Yes-or-no metrics given by name take logits."""
    if given is None:
        return metrics_for(task, ["mae" if task == "regression" else "accuracy"])
    if task not in ("binary", "multilabel"):
        return given

    def at_zero(metric: Any) -> Any:
        name = metric.lower().replace("_", "") if isinstance(metric, str) else None
        return _METRICS_ON_LOGITS[name](name=metric) if name in _METRICS_ON_LOGITS else metric

    return keras.tree.map_structure(at_zero, given)
