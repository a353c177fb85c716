"""The kinds of task that a head can serve, with a loss that suits its logits."""

from typing import Any

import keras
from keras import losses

from tfgda.errors import InputError, check_choice, check_count

TASKS = ("multiclass", "binary", "multilabel", "regression")
_OF_PROBABILITIES = ("kldivergence", "dice", "tversky", "categoricalgeneralizedcrossentropy")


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
    found = losses.get(loss)
    # A function such as binary_crossentropy has a class of the same words.
    name = getattr(found, "__name__", type(found).__name__).replace("_", "").lower()
    if name in _OF_PROBABILITIES and found.__module__.startswith("keras."):
        raise InputError(
            f"The model outputs logits, and the loss {name} takes probabilities. Use a "
            "cross-entropy, or a function of your own that applies the softmax or sigmoid."
        )
    if isinstance(loss, losses.Loss):
        if getattr(loss, "from_logits", True) is False:
            kind = type(loss).__name__
            raise InputError(f"The model outputs logits. Give {kind}(from_logits=True).")
        return loss
    kinds = {n.lower(): getattr(losses, n) for n in dir(losses) if n.endswith("Crossentropy")}
    return kinds[name](from_logits=True) if name in kinds else loss
