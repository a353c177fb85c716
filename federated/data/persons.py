"""Finds the columns that may name persons, where no group column says whose each row is.

Counting rows does not hide a patient with many visits, whose name is as common as a category.
"""

import re
from collections.abc import Collection

import numpy as np
import pandas as pd

from tfgda.data.tables import cells

#: A column of persons has as many values as there are persons. Few categories have so many.
_MOST_VALUES = 20
_FEWEST_VALUES, _FEWEST_REPEATS = 3, 8
#: Under so many, a "subject" may well be one at school.
_FEWEST_PERSONS = 10
_PERSON = "patient|pat|pt|subject|participant|person|customer|user|member|student|employee|donor"
_PART = "first|last|full|given|family|middle|sur|fore|user"
_MARK = f"(?:{_PART})?name(?:{_PART})?|initials|email|(?:tele)?phone|mrn|ssn|nhs|medicalrecord"
_NUMBER = "id|no|nr|nbr|num|number|code|key|address"
_HEADER = re.compile(f"(?:{_PERSON}|(?:{_PERSON}|client)?(?:{_MARK}|[pu]?id))(?:{_NUMBER})?")
_ANSWERS = {"", "yes", "no", "y", "n", "true", "false", "t", "f", "0", "1"}


def _has_persons_header(name: str) -> bool:
    return bool(_HEADER.fullmatch(re.sub(r"[\W_]", "", name.casefold())))


def _codes(column: pd.Series) -> np.ndarray:
    """From 0, and -1 for a missing cell."""
    return pd.factorize(column.where(column != ""))[0]


def ids(table: pd.DataFrame) -> np.ndarray | None:
    """Each row's person, by the column with the most values among those headed as persons."""
    named = (column for name, column in table.items() if _has_persons_header(str(name)))
    found = (_codes(pd.Series(cells.as_written(column))) for column in named)
    repeating = [
        own for own in found if (own >= 0).mean() > 0.5 and own.max() + 1 < (own >= 0).sum()
    ]
    return max(repeating, key=np.max, default=None)


def units(own_ids: np.ndarray | None, rows: np.ndarray) -> np.ndarray:
    """What to count at one client. Rows that name nobody are one person's, since they may be."""
    return rows if own_ids is None or len(set(own_ids)) < _FEWEST_PERSONS else own_ids


def _fixes(own: np.ndarray, other: np.ndarray) -> bool:
    """Whether the `other` column varies, but never among the rows of one value, as a birthday.

    `own` has up to `_MOST_VALUES` values.
    """
    for rows in (slice(1000), slice(None)):  # the first rows settle most pairs of a wide table
        filled = (own[rows] >= 0) & (other[rows] >= 0)
        keys, values, last = own[rows][filled], other[rows][filled], np.full(_MOST_VALUES, -1)
        last[keys] = values
        if (last[keys] != values).any():
            return False
    seen = last[last >= 0]
    return _FEWEST_VALUES <= len(seen) <= len(keys) - _FEWEST_REPEATS and len(set(seen)) > 1


def withheld(
    parsed: pd.DataFrame, y: np.ndarray, vouched: Collection[str], *, is_grouped: bool
) -> list[str]:
    """One client's columns of categories that may name persons, except the `vouched` ones."""
    codes = {str(name): _codes(column) for name, column in parsed.items()}
    everything = [*codes.values(), np.unique(y, return_inverse=True)[1]]

    def may_name(name: str) -> bool:
        own = codes[name]
        if _has_persons_header(name) and not set(parsed[name].unique()) <= _ANSWERS:
            return True
        others = (other for other in everything if other is not own)
        return not is_grouped and (
            own.max() >= _MOST_VALUES or any(_fixes(own, other) for other in others)
        )

    return [n for n in parsed.select_dtypes("category") if n not in vouched and may_name(n)]
