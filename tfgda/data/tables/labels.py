"""What a table's columns say of each row: its class, its quantity, its labels or its group."""

import operator
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from tfgda.data.tables import cells
from tfgda.errors import InputError, some
from tfgda.survival import OUTCOME

_MOST_OBVIOUS_CLASSES = 20
_SYNONYMS = {"1", "true", "y", "yes"}, {"0", "false", "n", "no"}
_BINARY = set().union(*_SYNONYMS)
_BETWEEN_LABELS = r"[;|,]"
_EVENTS = {*_SYNONYMS[0], "dead", "deceased", "died", "event"}
_CENSORED = {*_SYNONYMS[1], "alive", "living", "censored"}
_COMPARISONS = {
    **dict.fromkeys((">=", "≥"), operator.ge),
    **dict.fromkeys(("<=", "≤"), operator.le),
    **{">": operator.gt, "<": operator.lt, "!=": operator.ne},
}
THRESHOLD = re.compile(rf"\s*({'|'.join(_COMPARISONS)})\s*([-+]?\d*\.?\d+(?:e[-+]?\d+)?)\s*")


def is_missing(column: pd.Series) -> np.ndarray:
    keys = cells.categories(column)
    return np.isin(keys, ("",) if "+" in keys else ("", "-"))


def single(column: pd.Series, task: str | None) -> np.ndarray:
    """Whole numbers or text for classes, and floats for a quantity."""
    numbers = cells.numbers(column)
    numeric = column.dtype.kind != "b" and 2 * np.isnan(numbers).sum() < len(numbers)
    distinct = np.unique(numbers[np.isfinite(numbers)])
    fractional = bool((distinct % 1).any())
    # Few fractions may be codes of diagnoses, and many whole numbers may be days in hospital.
    if task is None and numeric and fractional == (len(distinct) <= _MOST_OBVIOUS_CLASSES):
        raise InputError(
            f"The column {column.name!r} holds {len(distinct):,} different numbers, which may be "
            "classes or a quantity. Set task to classification or regression."
        )
    if task == "regression" or (task is None and numeric and fractional):
        if (bad := ~np.isfinite(numbers)).any():
            raise InputError(f"{cells.where(column, bad)}, which is no number. Correct the cell.")
        return numbers
    # Zeros in front mark a code, such as a diagnosis's 038, which is not 38.
    written = pd.Series(pd.unique(cells.categories(column)), dtype="str")
    are_codes = written.str.fullmatch("0[0-9]{2,}").any() or (
        written.str.fullmatch("0[0-9]").any() and len(written) > len(distinct)
    )
    if numeric and not fractional and not are_codes and (np.abs(numbers) < 2**53).all():
        return numbers.astype("int64")
    spellings = pd.DataFrame({"key": cells.categories(column), "text": cells.as_written(column)})
    for words in _SYNONYMS:
        if len(found := set(spellings["key"]) & words) > 1 and spellings["key"].isin(_BINARY).all():
            raise InputError(
                f"The column {column.name!r} has the labels {' and '.join(sorted(found))}, which "
                "seem to mean the same. Write them alike."
            )
    commonest = spellings.value_counts().reset_index().drop_duplicates("key").set_index("key")
    return spellings["key"].map(commonest["text"]).to_numpy(str)


def _keys(words: Sequence[str]) -> list[str]:
    return cells.categories(pd.Series(words, dtype="str")).tolist()


def is_one_of_two(column: pd.Series, rule: str) -> bool:
    keys = set(cells.categories(column))
    return len(keys) == 2 and _keys([rule])[0] in keys


def positives(column: pd.Series, rule: str) -> np.ndarray:
    """Which cells meet a rule: a label, a threshold such as ">0", or labels with commas between."""
    keys, (whole,) = cells.categories(column), _keys([rule])
    if whole in keys or not (threshold := THRESHOLD.fullmatch(rule)):
        return np.isin(keys, [whole] if whole in keys else _keys(rule.split(",")))
    numbers = cells.numbers(column)
    if (bad := np.isnan(numbers) & ~is_missing(column)).any():
        raise InputError(f"{cells.where(column, bad)}, which is no number. Correct the cell.")
    return _COMPARISONS[threshold[1]](numbers, float(threshold[2]))


def ruled(column: pd.Series, rule: str | None) -> pd.Series:
    """New rows' labels, as a model learned them that was trained by any `rule`."""
    if not rule:
        return column
    marks = np.where(is_missing(column), "", np.where(positives(column, rule), "1", "0"))
    return pd.Series(marks, column.index, "str", column.name)


def by_rule(column: pd.Series, rule: str) -> np.ndarray:
    """The `positives`, of which there must be some, but not all."""
    known, marked = set(cells.categories(column)), positives(column, rule)
    found = some(sorted(set(cells.as_written(column))), 20)
    if not (THRESHOLD.fullmatch(rule) or _keys([rule])[0] in known):
        for word in (word for word in rule.split(",") if _keys([word])[0] not in known):
            raise InputError(
                f"--positive_label names no class {word.strip()!r}. Use {found}, or a threshold "
                "such as '>0'."
            )
    if marked.all() or not marked.any():
        raise InputError(
            f"--positive_label={rule} holds for {'every' if marked.any() else 'no'} row of "
            f"{column.name!r}, which has {found}. Give one that parts them."
        )
    return marked


def outcomes(times: pd.Series, events: pd.Series, marked: np.ndarray | None) -> np.ndarray:
    """For survival. Unless a rule has `marked` the events, their column must be plain."""
    found = np.empty(len(times), OUTCOME)
    found["time"], keys = cells.numbers(times), cells.categories(events)
    cells.unit(times, None)
    if (bad := ~((found["time"] >= 0) & np.isfinite(found["time"]))).any():
        raise InputError(
            f"{cells.where(times, bad)}. Give the time up to the event or the last contact, as a "
            "number from 0."
        )
    if marked is None and (bad := ~np.isin(keys, [*_EVENTS, *_CENSORED])).any():
        raise InputError(
            f"{cells.where(events, bad)}. Write 1 for an event and 0 for censoring, or name the "
            "value of an event with --positive_label."
        )
    found["event"] = np.isin(keys, list(_EVENTS)) if marked is None else marked
    return found


def may_be_lists(column: pd.Series) -> bool:
    """Whether some cells join what others hold alone, as "cat; dog" does beside "cat"."""
    written = pd.Series(pd.unique(cells.categories(column)), dtype="str")
    parts = written[written.str.contains(_BETWEEN_LABELS)].str.split(_BETWEEN_LABELS)
    return bool(parts.explode().str.strip().isin(written[written != ""]).any())


def several(columns: Sequence[pd.Series]) -> tuple[np.ndarray, list[str]]:
    """A row of 0s and 1s, and the labels' names: from a column for each, or from one of lists."""
    if len(columns) == 1:
        lists = pd.Series(cells.as_written(columns[0]), dtype="str").str.strip("[]")
        words = lists.str.split(_BETWEEN_LABELS).explode().str.strip(" '\"")
        words = words[~is_missing(words)]
        names, found = np.unique(single(words, "classification"), return_inverse=True)
        marks = np.zeros((len(lists), len(names)), "float32")
        marks[words.index, found] = 1
        return marks, list(map(str, names))
    keys = [cells.categories(column) for column in columns]
    for column, own in zip(columns, keys, strict=True):
        if (bad := ~np.isin(own, list(_BINARY))).any():
            raise InputError(
                f"{cells.where(column, bad)}. Each of several label columns must hold 0 and 1, or "
                "yes and no. For a class or a quantity, give one label_column."
            )
    marks = np.isin(np.column_stack(keys), list(_SYNONYMS[0])).astype("float32")
    return marks, [str(column.name) for column in columns]


def groups(column: pd.Series) -> np.ndarray:
    """The same number for the rows of one group. A row without one is alone."""
    # Loosely: to join two patients by mistake does no harm, and to part one does.
    loose = pd.Series(cells.categories(column)).str.lstrip("0")
    return np.where(cells.has_no_value(column), -1 - np.arange(len(loose)), pd.factorize(loose)[0])


def linked(examples: Sequence[Any], column: pd.Series | None) -> np.ndarray:
    """Groups that keep together the rows of one text or file, and of one group in `column`."""
    own = pd.factorize(
        pd.Series(examples).map(lambda x: x if isinstance(x, str) else str(x.resolve()))
    )[0]
    if column is None:
        return own
    others, count = pd.factorize(groups(column))[0], len(own)
    links = sparse.coo_array((np.ones(count), (own, count + others)), (2 * count, 2 * count))
    return sparse.csgraph.connected_components(links, directed=False)[1][own]
