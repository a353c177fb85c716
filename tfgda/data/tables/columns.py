"""Decides what kind each column is, and parses its cells as that."""

import dataclasses
import re
import warnings
from collections.abc import Collection

import numpy as np
import pandas as pd

from tfgda.data.tables import cells
from tfgda.errors import InputError, some

MOST_CATEGORIES = 100
_FEWEST_TO_LOOK_UNIQUE = 20
EMPTY, _TEXT = "empty", "text that seldom repeats"
# Zeros in front, as in a postcode; or a questionnaire's answer, as in "2. Married".
_CODE = r"0[0-9]{2,}$|[0-9]+\. +[A-Za-z]"
LOOKS_LIKE_AN_ID = re.compile(
    r"(?:^|[\W_])(?i:p?id|mrn|uid)$|^(?i:(?:row|record|patient)?[\W_]?index)$|[a-z]I[dD]$"
)


@dataclasses.dataclass(frozen=True)
class Column:
    name: str
    kind: str  # "number", "date" or "category"
    day_first: bool | None = None
    unit: str | None = None

    def parse(self, column: pd.Series) -> np.ndarray:
        """Floats with NaN for a missing cell, or for a category text with ""."""
        if self.kind == "category":
            return cells.categories(column)
        if self.kind == "date":
            values = cells.days(column, cells.day_first(column, self.day_first))
        else:
            values = _with_limits(column, cells.numbers(column))
            cells.unit(column, self.unit)
        bad = ~(np.abs(values) <= np.finfo("float32").max)
        bad[bad] = ~cells.has_no_value(column[bad]).astype(bool)
        if bad.any():
            raise InputError(
                f"{cells.where(column, bad)}, which is no {'finite ' * (self.kind == 'number')}"
                f"{self.kind}. Correct or empty that cell, or make the column one of the "
                "categorical_columns or drop_columns."
            )
        return values


def _with_limits(column: pd.Series, values: np.ndarray) -> np.ndarray:
    """Laboratories write <0.5 for a value below what they can measure."""
    unread = np.flatnonzero(np.isnan(values))
    text = column.iloc[unread].astype("str").fillna("")
    limits = text.str.match(r"\s*[<>≤≥]").to_numpy(bool)
    if limits.any():
        warnings.warn(f"{cells.where(text, limits)}. Such limits count as values.", stacklevel=2)
        values = values.copy()
        values[unread[limits]] = cells.numbers(text[limits].str.lstrip(" <>≤≥="))
    return values


def _kind(column: pd.Series) -> str | None:
    """What most cells are, or None if all are missing."""
    if column.dtype.kind in "iuf":
        return "number" if column.notna().any() else None
    if column.dtype.kind == "b" or isinstance(column.dtype, pd.CategoricalDtype):
        return "category"
    values = cells.numbers(column)
    is_number, rest = ~np.isnan(values), column[np.isnan(values)]
    filled = is_number.sum() + (~cells.has_no_value(rest).astype(bool)).sum()
    # Or one common word stands among many different measurements.
    if 2 * is_number.sum() > filled or len(pd.unique(values)) > max(10, 10 * rest.nunique()):
        return "category" if column.astype("str").str.match(_CODE).any() else "number"
    if (cells.categories(rest) == "").all():
        return None
    return "date" if 2 * cells.is_date(rest).sum() > filled else "category"


def infer(table: pd.DataFrame, categorical: Collection[str]) -> tuple[list[Column], pd.DataFrame]:
    """The columns that a model can use, and their parsed cells. Their order is by name.

    The cells' `attrs` say why each of the others is useless.
    """
    columns, parsed, useless = [], {}, {}
    for name in sorted(table.columns, key=cells.name_key):
        if name in table.attrs.get("nested", ()):
            raise InputError(
                f"The column {name!r} holds lists or records. Spread it over columns, or make it "
                "one of the drop_columns."
            )
        kind = "category" if name in categorical else _kind(table[name])
        if kind is None:
            useless[name] = EMPTY
            continue
        day_first = cells.day_first(table[name]) if kind == "date" else None
        unit = cells.unit(table[name], None) if kind == "number" else None
        column = Column(name, kind, day_first, unit)
        values = column.parse(table[name])
        if kind == "category" and name not in categorical and _mostly_unique(values[values != ""]):
            useless[name] = _TEXT
            continue
        if kind == "number" and LOOKS_LIKE_AN_ID.search(name):
            warnings.warn(
                f"The column {name!r} looks like an id, but is used as a quantity. If it is one, "
                "make it the group_column, or one of the drop_columns or categorical_columns.",
                stacklevel=2,
            )
        columns.append(column)
        parsed[name] = pd.Categorical(values) if kind == "category" else values
    if useless:
        text, named = _TEXT in useless.values(), [f"{n} ({why})" for n, why in useless.items()]
        remedy = " To learn from text, first make columns of numbers from it." if text else ""
        warnings.warn(f"Columns left out: {some(named, 10)}.{remedy}", stacklevel=2)
    if not columns:
        raise InputError("No column is left to learn from. Give a table with some features.")
    usable = pd.DataFrame(parsed)
    usable.attrs["useless"] = useless
    return columns, usable


def _mostly_unique(values: np.ndarray) -> bool:
    counts = pd.Series(values).value_counts()
    many = len(counts) > max(len(values) / 2, _FEWEST_TO_LOOK_UNIQUE)
    return many or 2 * counts.iloc[:MOST_CATEGORIES].sum() < len(values)
