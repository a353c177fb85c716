"""Refuses, before any training, a model or labels that would give wrong results."""

import re
from collections.abc import Mapping
from typing import Any

import keras
import numpy as np

from federated.clients.examples import Examples
from tfgda.errors import InputError


def check_model(model: Any) -> None:
    if not isinstance(model, keras.Model):
        raise InputError(f"model must be a keras.Model, got a {type(model).__name__}.")
    if not model.compiled or model.optimizer is None:
        raise InputError(
            "The model is not compiled. Call model.compile(optimizer=..., loss=...): "
            "the clients train with that optimizer and loss."
        )
    for method in ("train_step", "test_step", "compute_metrics"):
        if getattr(type(model), method) is not getattr(keras.Model, method):
            raise InputError(
                f"{type(model).__name__} overrides {method}, which clients would not run. "
                "Express it in compute_loss, in metrics or in a federated.Algorithm."
            )


def losses_of(model: Any) -> list[Any]:
    return [keras.losses.get(loss) for loss in keras.tree.flatten(model.loss) if loss is not None]


def loss_name(loss: Any) -> str:
    """The same for a loss's class and its function, such as "binarycrossentropy"."""
    return getattr(loss, "__name__", type(loss).__name__).replace("_", "").lower()


def loss_is_a_mean(model: Any) -> bool:
    """Whether the loss is divided by the size of the batch."""
    sums = {
        getattr(loss, "reduction", "mean") in ("sum", "none", None) for loss in losses_of(model)
    }
    if len(sums) > 1:
        raise InputError("Some of the model's losses are sums and some means. Use one reduction.")
    return True not in sums


def check_labels(
    model: Any, output_shapes: list[tuple[int, ...]], sets: Mapping[str, Examples]
) -> None:
    """Cross-entropy ignores or misreads a label out of range, so look at them here."""
    losses = losses_of(model)
    if len(losses) != len(output_shapes):
        return
    for owner, examples in sets.items():
        outputs = zip(losses, output_shapes, keras.tree.flatten(examples.y), strict=False)
        for loss, shape, labels in outputs:
            name = loss_name(loss)
            if name == "sparsecategoricalcrossentropy":
                config = loss.get_config() if isinstance(loss, keras.losses.Loss) else {}
                classes = shape[config.get("axis", -1)]
                bad = (labels < 0) | (labels >= classes) | (labels % 1 != 0)
                bad &= labels != config.get("ignore_class")
                rule = f"the model's {classes} outputs need whole numbers from 0 to {classes - 1}"
            elif name == "binarycrossentropy":
                bad, rule = (labels < 0) | (labels > 1), "binary cross-entropy needs 0 to 1"
            else:
                continue
            if np.any(bad):
                raise InputError(
                    f"y of {owner} holds the label {labels[bad][0]}, but {rule}. "
                    "Renumber the labels or change the model."
                )


def first_line(error: Exception) -> str:
    """The cause, from among the frames and arguments that Keras and TensorFlow wrap round it."""
    text = str(error)
    bold = re.search(r"\x1b\[1m(.*?)\x1b\[0m", text, re.DOTALL)
    cause = bold[1] if bold else re.split(r"\n\s*\w*Error: ", text)[-1]
    return next((line.strip() for line in cause.splitlines() if line.strip()), repr(error))
