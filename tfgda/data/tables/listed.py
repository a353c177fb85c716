"""The examples that a column of a table holds or lists: texts, or the paths of images."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tfgda.data import images
from tfgda.data.tables import cells
from tfgda.errors import InputError


def texts(column: pd.Series) -> list[str]:
    found = column.astype("str").fillna("")
    if (empty := (found.str.strip() == "").to_numpy()).any():
        raise InputError(
            f"The column {column.name!r} is empty in {empty.sum():,} of {len(empty):,} rows, such "
            f"as {cells.place(column, int(empty.argmax()))}. Fill those in, or remove the rows."
        )
    return found.tolist()


def paths(column: pd.Series, table: Any, folder: str | Path | None) -> list[Path]:
    """They start at the `folder`, or beside a `table` that is a file, and may lack a suffix."""
    root = Path(folder or (table.parent if isinstance(table, Path) else "."))

    def find(name: str) -> Path | None:
        spellings = (name, name.replace("\\", "/"), *(name + suffix for suffix in images.SUFFIXES))
        return next((root / one for one in spellings if (root / one).is_file()), None)

    found = [find(name) for name in texts(column)]
    if (missing := np.array([path is None for path in found])).any():
        raise InputError(
            f"{cells.where(column, missing)}, and {root.resolve()} has no such file; "
            f"{missing.sum():,} of {len(found):,} are missing. Give --image_folder, at which the "
            "paths start, or correct those rows."
        )
    return list(filter(None, found))
