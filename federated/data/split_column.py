"""A table's column that says which rows are to train, to validate and to test on."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from federated.data.rows import SPLIT_NUMBERS, TEST, TRAIN, UNUSED
from tfgda.data.dataset import SPLITS
from tfgda.data.tables import cells
from tfgda.errors import InputError, some

_WORDS = {word: SPLIT_NUMBERS[name] for word, name in SPLITS.items()} | {"holdout": TEST}
_CELL = re.compile(rf"({'|'.join(_WORDS)})(?:[ _-]?(?:set|data|\d+))?")
_FLAG = re.compile(r"(is|in)?(train|test)(?:ing)?(set)?")
_YES, _NO = ("1", "true", "y", "yes"), ("0", "false", "n", "no")


def _split_of(key: str, flag: re.Match[str] | None) -> int | None:
    if flag and key in (*_YES, *_NO):
        return TEST if (key in _YES) == (flag[2] == "test") else TRAIN
    match = _CELL.fullmatch(key)
    return _WORDS[match[1]] if match else None if key else UNUSED


def _splits(column: pd.Series, is_named: bool) -> np.ndarray:
    """With -1 where a cell names no split."""
    flag = _FLAG.fullmatch(cells.name_key(column.name))
    # A column that is only called "test" may hold a laboratory's result.
    flag = flag if flag and (is_named or flag[1] or flag[3]) else None
    codes, keys = pd.factorize(cells.categories(column))
    found = (_split_of(key, flag) for key in keys)
    return np.array([-1 if one is None else one for one in found])[codes]


def _may_be_one(column: pd.Series) -> bool:
    if column.dtype.kind in "iuf" and not _FLAG.fullmatch(cells.name_key(column.name)):
        return False
    # A look at its start spares reading all of most columns.
    return bool((_splits(column.iloc[:20], False) >= 0).all())


def find(table: pd.DataFrame, given: str | None) -> tuple[list[str], np.ndarray | None]:
    """All columns that give a split, and each row's split. An empty cell's row is `UNUSED`."""
    found = {}
    if given:
        found[given] = splits = _splits(table[given], True)
        if (splits < 0).any():
            raise InputError(
                f"{cells.where(table[given], splits < 0)}. Write train, validation or test in the "
                "split_column."
            )
        if TRAIN not in splits:
            raise InputError(f"No row has train in {given!r}. Name another split_column.")
    for name in (n for n in table.columns if n != given and _may_be_one(table[n])):
        splits = _splits(table[name], False)
        if TRAIN in splits and splits.min() >= 0 and len(set(np.unique(splits)) - {UNUSED}) > 1:
            found[name] = splits
    names: Sequence[str] = list(found)
    if not given and any((found[name] != found[names[0]]).any() for name in names):
        raise InputError(f"The columns {some(names)} give unlike splits. Name one as split_column.")
    return list(names), found[names[0]] if names else None
