"""A table's rows as inputs, with their labels and their ids."""

import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tfgda.data.tables import cells, columns, labels, reading
from tfgda.errors import InputError, some
from tfgda.predicting.inputs import Inputs
from tfgda.survival import OUTCOME


def _is_id(column: pd.Series) -> bool:
    """By its name, or as codes that never repeat. Names and notes have spaces, and stay behind."""
    written = pd.Series(cells.as_written(column), dtype="str")
    is_code = (
        len(written) > 1 and written.is_unique and written.str.fullmatch(r"[\w-]*\d[\w-]*").all()
    )
    return bool(columns.LOOKS_LIKE_AN_ID.search(str(column.name)) or is_code)


def _labels(
    table: pd.DataFrame, label: str | None, time: str | None, roles: Mapping[str, str]
) -> Any:
    """A column as the model learned it, or for survival the outcomes, with NaN for no time."""
    if label is None or ("time" in roles and time is None):
        return None
    column, rule = table[label], roles.get("positive")
    if time is None:
        return (
            labels.ruled(column, rule)
            if label == reading.find_column(table.columns, roles.get("label", ""))
            else column
        )
    known = ~(labels.is_missing(column) | cells.has_no_value(table[time]).astype(bool))
    found = np.full(len(table), np.array((np.nan, False), OUTCOME))
    marked = labels.positives(column[known], rule) if rule else None
    found[known] = labels.outcomes(table[time][known], column[known], marked)
    return found


def load(
    source: Path | pd.DataFrame,
    fitted: Any,
    takes: Sequence[int | None],
    label_column: str | None,
    id_columns: Sequence[str],
    encoding: str | None,
    column_names: Sequence[str],
) -> Inputs:
    """`fitted` is the model's `TableEncoding`, if it has one. A row's name is its number."""
    roles, name = (
        fitted.roles if fitted else {},
        source if isinstance(source, Path) else "The table",
    )
    ids = [*id_columns] or [roles[role] for role in ("client", "group") if role in roles]
    expected = fitted.names if fitted else [*filter(None, [label_column]), *id_columns]
    header = column_names or (fitted.column_names if fitted else ())
    table = reading.read(source, expected, [*ids, roles.get("client", "client")], encoding, header)
    for given in filter(None, [label_column, *id_columns]):
        reading.require_column(table.columns, given, name)
    label = reading.find_column(table.columns, label_column or roles.get("label", ""))
    time = reading.find_column(table.columns, roles.get("time", ""))
    ids = [found for one in ids if (found := reading.find_column(table.columns, one))]
    if not id_columns:
        used = {reading.find_column(table.columns, one) for one in expected} | {label, *ids, time}
        # Without an encoding, any column of numbers may be an input.
        test = _is_id if fitted else lambda column: columns.LOOKS_LIKE_AN_ID.search(column.name)
        ids += [own for own in table.columns if own not in used and test(table[own])]
    carried = {own: cells.as_written(table[own]) for own in table.columns if own in ids}
    y = _labels(table, label, time, roles)
    if fitted:
        parsed = fitted.parse(table, name)
        cautions = fitted.cautions(parsed)
        return Inputs(
            table.index, lambda rows: fitted.apply(parsed.iloc[rows]), y, carried, cautions
        )
    x = _as_they_are(table.drop(columns=[*ids, *filter(None, [label])]), takes, name)
    return Inputs(table.index, lambda rows: x[rows], y, carried)


def _as_they_are(table: pd.DataFrame, takes: Sequence[int | None], name: object) -> np.ndarray:
    names = some(list(table.columns), 12)
    if tuple(takes) != (table.shape[1],):
        raise InputError(
            f"The model takes inputs of shape {tuple(takes)}, and {name} has {table.shape[1]} "
            f"columns: {names}. Name any others as --label_column or --id_columns."
        )
    x = np.column_stack([cells.numbers(column) for _, column in table.items()])
    for (_, column), values in zip(table.items(), x.T, strict=True):
        if (bad := ~np.isfinite(values)).any():
            raise InputError(
                f"{cells.where(column, bad)}, and the model has no encoding for what is no "
                "number. Give it the numbers that it was trained on."
            )
    warnings.warn(
        f"The model has no encoding of a table, and gets {names} as they are.", stacklevel=2
    )
    return x
