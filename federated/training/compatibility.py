"""Refuses, before any training, a model or labels that would give wrong results."""

from collections.abc import Mapping
from typing import Any

import keras
import numpy as np

from federated.clients.examples import Examples
from tfgda import keras_internals
from tfgda.errors import InputError


def check_model(model: Any) -> None:
    if not isinstance(model, keras.Model):
        raise InputError(f"model must be a keras.Model, got a {type(model).__name__}.")
    if not model.compiled or model.optimizer is None:
        raise InputError(
            "The model is not compiled. Call model.compile(optimizer=..., loss=...): "
            "the clients train with that optimizer and loss."
        )
    for method in ("train_step", "test_step", "compute_metrics", "make_train_function"):
        if getattr(type(model), method) is not getattr(keras.Model, method):
            raise InputError(
                f"{type(model).__name__} overrides {method}, which clients would not run. "
                "Express it in compute_loss, in metrics or in a federated.Algorithm."
            )
    for layer in keras_internals.all_layers(model):
        if getattr(layer, "stateful", False):
            raise InputError(
                f"The layer {layer.name} has stateful=True, but clients shuffle their rows. "
                "Put a whole sequence in each row."
            )


def losses_of(model: Any) -> list[Any]:
    return [keras.losses.get(loss) for loss in keras.tree.flatten(model.loss) if loss is not None]


def loss_config(loss: Any) -> dict[str, Any]:
    stock = isinstance(loss, keras.losses.Loss) and loss.__module__.startswith("keras.")
    return loss.get_config() if stock else {}


def loss_name(loss: Any) -> str:
    """The same for a loss's class and its function, such as "binarycrossentropy"."""
    return getattr(loss, "__name__", type(loss).__name__).replace("_", "").lower()


def by_output(model: Any, outputs: Any, values: Any) -> list[Any]:
    """`values`, which may go by the names of the model's `outputs`, in the order of those."""
    if isinstance(values, Mapping):
        names = sorted(outputs) if isinstance(outputs, Mapping) else model.output_names
        return [values.get(name) for name in names]
    return keras.tree.flatten(values)


def check_labels(model: Any, outputs: Any, sets: Mapping[str, Examples]) -> None:
    """Cross-entropy ignores or misreads a label out of range, so look at them here.

    `outputs` has the structure of the model's, with a `KerasTensor` for each.
    """
    shapes = [output.shape for output in keras.tree.flatten(outputs)]
    losses = by_output(model, outputs, model.loss)
    losses = losses * len(shapes) if len(losses) == 1 else losses
    for owner, examples in sets.items():
        targets = by_output(model, outputs, examples.y)
        for loss, shape, labels in zip(losses, shapes, targets, strict=False):
            if loss is None or keras.tree.is_nested(loss) or not isinstance(labels, np.ndarray):
                continue
            loss = keras.losses.get(loss)
            name = loss_name(loss)
            if name == "sparsecategoricalcrossentropy":
                config = loss_config(loss)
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
