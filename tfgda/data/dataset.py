"""A labelled data set, put together from named arrays."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tfgda.data.checks import check_numbers
from tfgda.errors import InputError, some

_ROLES = {
    **dict.fromkeys(("x", "image", "images", "data", "features", "inputs"), "x"),
    **dict.fromkeys(("y", "label", "labels", "target", "targets"), "y"),
}
SPLITS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "validation"),
    **dict.fromkeys(("test", "testing", "t10k"), "test"),
}

#: A split, and "x" or "y".
Part = tuple[str, str]


class Split(NamedTuple):
    """Examples and their labels."""

    x: Any  # an array, or images that are decoded when indexed
    y: np.ndarray  # a label for each row: whole numbers or text, or floats for a quantity


class Dataset(NamedTuple):
    """A `Split` for each part that the data has."""

    train: Split | None = None
    validation: Split | None = None
    test: Split | None = None


def _words(name: str) -> list[str]:
    return re.split(r"[^a-z0-9]+", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower())


def split_named(name: str) -> str | None:
    """The split that a name such as `X_test` or `training_set` speaks of."""
    return next((SPLITS[word] for word in _words(name) if word in SPLITS), None)


def _parts(names: Iterable[str], source: str) -> dict[Part, str]:
    parts: dict[Part, str] = {}
    for name in names:
        words = _words(name)
        roles = {_ROLES[word] for word in words if word in _ROLES}
        if not roles or "names" in words:
            continue
        split = split_named(name) or "train"
        part = split, max(roles)  # "image_labels" are labels
        if part in parts:
            raise InputError(
                f"{source} has both {parts[part]} and {name} for the {split} {part[1]}. Keep one."
            )
        parts[part] = name
    return parts


def find_inputs(names: Sequence[str], source: str) -> str:
    """The name of the array to predict on: the test inputs, or the only inputs or array."""
    inputs = {split: name for (split, role), name in _parts(names, source).items() if role == "x"}
    found = [inputs["test"]] if "test" in inputs else list(inputs.values()) or names
    if len(found) != 1:
        raise InputError(f"{source} holds {some(names, 12)}. Name the inputs x, or save only them.")
    return found[0]


def find_parts(names: Iterable[str], source: str) -> dict[Part, str]:
    """Which of the `names`, such as `X_train` or `t10k-labels-idx1`, holds which part."""
    names = list(names)
    parts = _parts(names, source)
    splits = {split for split, _ in parts}
    if not parts or len(parts) < 2 * len(splits):
        raise InputError(
            f"{source} holds {', '.join(names[:12]) or 'nothing'}, but each split needs inputs and "
            "labels, named like x_train and y_train, or train-images and train-labels."
        )
    return parts


def labels_of(y: np.ndarray, name: str, task: str | None = None) -> np.ndarray:
    """A class for each row, as whole numbers or text; or by the `task`, one float or several."""
    if task == "multilabel":
        if y.ndim != 2 or y.shape[1] < 2 or not np.isin(y, (0, 1)).all():
            raise InputError(f"{name} must have a row of 0s and 1s for each example's labels.")
        return y.astype("float32")
    if task == "regression":
        check_numbers(y, name)
        y = y.astype("float64")
    elif y.dtype.kind in "US":
        y = np.char.decode(y) if y.dtype.kind == "S" else y
    else:
        check_numbers(y, name)
        if y.ndim == 2 and y.shape[1] > 1 and np.isin(y, (0, 1)).all() and (y.sum(1) == 1).all():
            y = y.argmax(axis=1)
        if y.dtype.kind == "f" and (y % 1).any():
            raise InputError(
                f"{name} holds {y[y % 1 != 0][0]:g}. Classes are whole numbers or text. Set task "
                "to regression for a quantity."
            )
        y = y.astype("int64")
    if y.size != len(y):
        raise InputError(f"{name} has shape {y.shape}. Give one label, or a one-hot row, for each.")
    return y.ravel()


def assemble(
    parts: Mapping[Part, str], arrays: Mapping[str, np.ndarray], source: str, task: str | None
) -> Dataset:
    splits = {}
    for split in dict.fromkeys(split for split, _ in parts):
        x_name, y_name = parts[split, "x"], parts[split, "y"]
        x, y = arrays[x_name], arrays[y_name]
        if not x.ndim or not y.ndim or len(x) != len(y) or not x.size:
            raise InputError(
                f"In {source}, {x_name} has shape {x.shape} and {y_name} {y.shape}. "
                "Both need a row for each example, and at least one."
            )
        x = x[:, None] if x.ndim == 1 else x
        check_numbers(x, f"{x_name} in {source}")
        splits[split] = Split(x, labels_of(y, f"{y_name} in {source}", task))
    return Dataset(**splits)
