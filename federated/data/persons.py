"""Finds the columns that may name persons, where no group column says whose each row is.

Counting rows does not hide a patient with many visits, whose name is as common as a category.
"""

import re
from collections.abc import Collection, Hashable

import numpy as np
import pandas as pd

#: A column of persons has as many values as there are persons. Few categories have so many.
_MOST_VALUES = 20
_FEWEST_VALUES, _FEWEST_PERSONS = 3, 10
_PERSON = "patient|pat|pt|subject|participant|person|customer|user|member|student|employee|donor"
_HEADER = re.compile(
    rf"(?:{_PERSON})(?:id|no|nr|nbr|num|number|code|key)?"
    rf"|(?:{_PERSON})?(?:(?:first|last|full|given|family|sur|fore)?name|initials|email|phone)"
    r"|[pu]?id|mrn|ssn"
)


def _codes(column: pd.Series) -> np.ndarray:
    """From 0, and -1 for a missing cell."""
    return pd.factorize(column.where(column != ""))[0]


def _fixes(own: np.ndarray, other: np.ndarray) -> bool:
    """Whether the `other` column varies, but never among the rows of one value, as a birthday."""
    filled = (own >= 0) & (other >= 0)
    own, other = own[filled], other[filled]
    last = np.full(own.max(initial=0) + 1, -1)
    last[own] = other
    repeats = len(own) >= 2 * (last >= 0).sum() >= 2 * _FEWEST_VALUES
    return bool(repeats and (last[own] == other).all() and (other != other[0]).any())


def _find(
    cells: pd.DataFrame, y: np.ndarray, vouched: Collection[str]
) -> tuple[list[str], np.ndarray]:
    codes = {str(name): _codes(column) for name, column in cells.items()}
    labels = np.unique(y, return_inverse=True)[1]
    withheld, units = [], np.arange(len(y))
    for name, own in ((name, own) for name, own in codes.items() if name not in vouched):
        is_category, values = cells[name].dtype == "category", own.max() + 1
        header = re.sub(r"[\W_]", "", name.casefold())
        # "student" may well be yes or no.
        is_named = _HEADER.fullmatch(header) and (values >= _FEWEST_VALUES or "name" in header)
        others = [labels, *(one for one in codes.values() if one is not own)] if is_category else []
        fixed = sum(_fixes(own, other) for other in others)
        if is_category and (is_named or fixed or values > _MOST_VALUES):
            withheld.append(name)
        is_clear = (is_named or fixed > 1) and (own >= 0).mean() > 0.5
        if is_clear and _FEWEST_PERSONS <= values <= units.max():
            units = own  # rows that name nobody count as one person, since they may be
    return withheld, units


def by_client(
    cells: pd.DataFrame, y: np.ndarray, clients: np.ndarray | None, vouched: Collection[str]
) -> tuple[dict[Hashable, list[str]], np.ndarray]:
    """Each client's categories that may name persons, and each row's person within its client.

    The user has named the `vouched` columns as categories. Without `clients`, the key is None.
    """
    owned = {None: slice(None)} if clients is None else cells.groupby(clients, sort=False).indices
    withheld, units = dict[Hashable, list[str]](), np.zeros(len(y), int)
    for client, own in owned.items():
        withheld[client], units[own] = _find(cells.iloc[own], y[own], vouched)
    return withheld, units
