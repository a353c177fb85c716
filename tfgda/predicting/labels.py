"""What a model's outputs stand for, and how its predictions compare with the data's labels."""

import warnings
from collections.abc import Sequence
from pathlib import PurePosixPath
from typing import Any

import keras
import numpy as np
import pandas as pd

from tfgda import scores
from tfgda.data.dataset import labels_of
from tfgda.data.tables import cells
from tfgda.errors import InputError, some

_MOST_RANKED = 100


def classes_of(model: keras.Model) -> list[str]:
    """For a model that has no names: the outputs' numbers, or none if it is no classifier."""
    width, loss = (
        model.outputs[0].shape[-1],
        next(iter(keras.tree.flatten(getattr(model, "loss", None))), None),
    )
    task = getattr(model, "task", None)
    if task is None and loss is not None:
        name = getattr(loss, "__name__", loss if isinstance(loss, str) else type(loss).__name__)
        name = name.replace("_", "").lower()
        is_one_of = "categorical" in name or name == "crossentropy"
        task = "multiclass" if is_one_of or ("binary" in name and width == 1) else None
    elif task is None:
        last = getattr(model.layers[-1], "activation", type(model.layers[-1])).__name__.lower()
        task = "multiclass" if last == "softmax" or (last, width) == ("sigmoid", 1) else None
    return list(map(str, range(max(width, 2)))) if task in ("multiclass", "binary") else []


def of_folders(paths: Sequence[Any], classes: Sequence[str]) -> np.ndarray | None:
    """For image files: the innermost folder of each that is named as a class is."""
    known = {name.casefold() for name in classes}
    folders = (reversed(PurePosixPath(path).parts[:-1]) for path in paths)
    found = [next((one for one in own if one.casefold() in known), "") for own in folders]
    return np.array(found) if any(found) else None


def as_column(labels: Any, count: int, classes: Sequence[str]) -> pd.Series:
    if not isinstance(labels, pd.Series):
        labels = pd.Series(
            labels_of(np.asarray(labels), "The labels", None if classes else "regression")
        )
    if len(labels) != count:
        raise InputError(
            f"There are {count:,} inputs and {len(labels):,} labels. Give one for each."
        )
    return labels


def score(
    labels: pd.Series, classes: Sequence[str], outputs: np.ndarray, chosen: np.ndarray
) -> dict[str, float]:
    """Over the rows that have a label. One that is none of the `classes` counts as an error."""
    if not classes:
        y = cells.numbers(labels)
        has = np.isfinite(y) & (outputs.shape[1] == 1)
        found = scores.of(y[has], outputs[has, 0], None, False) if has.any() else {}
        return found and {"examples": int(has.sum())} | {n: float(v) for n, v in found.items()}
    written, keys = cells.as_written(labels), cells.categories(labels)
    names = pd.Series(classes, dtype="str")
    exact, loose = ({n: at for at, n in enumerate(own)} for own in (names, cells.categories(names)))
    y = np.array([exact.get(w, loose.get(key, -1)) for w, key in zip(written, keys, strict=True)])
    has = (keys != "") | (y >= 0)
    if unknown := sorted(set(written[has & (y < 0)])):
        result = "count as wrong" if (y >= 0).any() else "are not scored"
        warnings.warn(
            f"The labels {some(unknown)} are none of the model's classes, {some(classes)}, "
            f"and {result}.",
            stacklevel=3,
        )
    if not (known := y >= 0).any():
        return {}
    found = {"examples": int(has.sum()), "accuracy": float(np.mean(chosen[has] == y[has]))}
    area = scores.of(y[known], outputs[known], None, len(classes) <= _MOST_RANKED).get(
        "auroc", np.nan
    )
    return found | ({} if np.isnan(area) else {"auroc": float(area)})
