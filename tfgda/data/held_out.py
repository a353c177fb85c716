"""Training, validation and test splits with numbered classes, from whatever the data has."""

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np

from tfgda import files
from tfgda.data import Dataset, Split
from tfgda.data.images import ImageFiles
from tfgda.errors import InputError, some

_TEST_SHARE, _VALIDATION_SHARE = 0.2, 0.1
_MOST_VALIDATION_ROWS = 1000
_MOST_CLASSES = 10_000
# Not --seed: all seeds are scored on the same rows.
_SPLIT_SEED = 0


def take(split: Split, rows: np.ndarray) -> Split:
    x = split.x[rows] if isinstance(split.x, np.ndarray) else split.x.subset(rows)
    return Split(x, split.y[rows])


def at_most(split: Split, count: int) -> Split:
    if len(split.y) <= count:
        return split
    return take(split, np.random.default_rng(0).permutation(len(split.y))[:count])


def draw(labels: np.ndarray, share: float) -> np.ndarray:
    """Marks this share of each class's rows, but never its last."""
    rng = np.random.default_rng(_SPLIT_SEED)
    order = np.lexsort((rng.random(len(labels)), labels))
    sizes = np.unique(labels, return_counts=True)[1]
    # Rounded as running totals, so that many small classes still give the share in all.
    counts = np.minimum(np.diff(np.ceil(np.cumsum(sizes) * share - 1e-9), prepend=0), sizes - 1)
    ranks = np.arange(len(labels)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    marked = np.empty(len(labels), bool)
    marked[order] = ranks < np.repeat(counts, sizes)
    return marked


def strata(y: np.ndarray) -> np.ndarray:
    """Each row's class, or of several labels its rarest. Quantities are all alike."""
    if y.ndim == 1:
        return y
    return (y / np.maximum(y.sum(axis=0), 1)).argmax(axis=1) if y.shape[1] > 1 else np.zeros(len(y))


def draw_groups(labels: np.ndarray, groups: np.ndarray, share: float) -> np.ndarray:
    """As near to `draw` as whole groups come. Each counts as its rarest class."""
    _, classes, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    _, members, rows = np.unique(groups, return_inverse=True, return_counts=True)
    rarest, marked = np.zeros(len(rows), int), np.zeros(len(rows), bool)
    np.maximum.at(rarest, members, np.argsort(np.argsort(-sizes, kind="stable"))[classes])
    # As running totals, so that what one class falls short by, the next makes up.
    due, taken = share * np.cumsum(np.bincount(rarest, rows)), 0
    for group in np.lexsort((np.random.default_rng(_SPLIT_SEED).random(len(rows)), rarest)):
        marked[group] = taken + rows[group] / 2 <= due[rarest[group]]
        taken += marked[group] * rows[group]
    marked[rows.argmin()] |= not taken
    firsts = np.unique(classes, return_index=True)[1]
    # No class is left without training rows.
    marked[members[firsts[np.bincount(classes, ~marked[members]) == 0]]] = False
    return marked[members]


def _numbered(name: str, split: Split, class_names: list[str]) -> Split:
    if not class_names:
        return split
    exact = {label: index for index, label in enumerate(class_names)}
    folded = {label.casefold(): index for label, index in exact.items()}
    folded = folded if len(folded) == len(exact) else {}
    distinct, inverse = np.unique(split.y, return_inverse=True)
    found = [exact.get(str(label), folded.get(str(label).casefold())) for label in distinct]
    if unknown := [repr(str(n)) for n, index in zip(distinct, found, strict=True) if index is None]:
        raise InputError(
            f"The {name} data has the class {some(unknown)}, which the training data lacks, so "
            f"the model cannot learn it. The training classes are {some(class_names, 10)}. Add "
            f"training examples of it, or rename or remove it in the {name} data."
        )
    return Split(split.x, np.array(found, "int32")[inverse])


@dataclasses.dataclass(frozen=True)
class Splits:
    train: Split
    validation: Split
    test: Split
    class_names: list[str]
    origin: dict[str, Any]  # each split's row numbers in the data's training part, and its files

    def save(self, path: Path) -> None:
        with files.replacing(path) as partial:
            np.savez_compressed(partial, **self.origin)


def splits_of(
    data: Dataset, test_data: Dataset | None, source: str, groups: np.ndarray | None = None
) -> Splits:
    """Labels with two axes are no classes, and stay. `groups` are those of the training rows."""
    if data.train is None:
        raise InputError(f"{source} has no training split, such as train/ or x_train and y_train.")
    has_classes = data.train.y.ndim == 1
    class_names = [str(label) for label in np.unique(data.train.y)] if has_classes else []
    if has_classes and not 2 <= len(class_names) <= _MOST_CLASSES:
        raise InputError(
            f"The number of classes in {source} is {len(class_names):,}. Give data with 2 to "
            f"{_MOST_CLASSES:,}."
        )
    whole = _numbered("training", data.train, class_names)
    given = {"test": data.test, "validation": data.validation}
    if test_data is not None:
        given["test"] = test_data.test or test_data.train or test_data.validation
    pool, parts = np.arange(len(whole.y)), {}
    origin: dict[str, Any] = {}
    for name, split in given.items():
        rows = pool[:0]
        if split is None:
            most = min(_VALIDATION_SHARE, _MOST_VALIDATION_ROWS / len(pool))
            share, labels = _TEST_SHARE if name == "test" else most, strata(whole.y)[pool]
            marked = (
                draw(labels, share) if groups is None else draw_groups(labels, groups[pool], share)
            )
            rows, pool = pool[marked], pool[~marked]
            if not len(rows):
                raise InputError(
                    f"{source} has too few {'examples' if groups is None else 'groups'} to spare "
                    f"any for {name}. Add more."
                )
        elif split.x.shape[1:] != whole.x.shape[1:]:
            raise InputError(
                f"The {name} examples have shape {split.x.shape[1:]} and the training examples "
                f"{whole.x.shape[1:]}. Give both the same features."
            )
        elif split.y.shape[1:] != whole.y.shape[1:]:
            raise InputError(f"The {name} data has other labels than the rest. Give both the same.")
        parts[name] = take(whole, rows) if split is None else _numbered(name, split, class_names)
        origin[f"{name}_rows"] = rows
    origin["train_rows"] = pool
    if isinstance(whole.x, ImageFiles):
        origin["files"] = whole.x.paths.astype(str)
    train = whole if len(pool) == len(whole.y) else take(whole, pool)
    return Splits(train, parts["validation"], parts["test"], class_names, origin)
