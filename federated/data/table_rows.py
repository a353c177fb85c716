"""Rows from one table or several: their clients, labels, groups and features."""

import re
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from federated.data.rows import SPLIT_NUMBERS, Reading, Rows, Table
from tfgda.data import images
from tfgda.data.checks import check_size
from tfgda.data.tables import WORKBOOKS, cells, columns, labels, listed, reading, suffix_of
from tfgda.errors import InputError, some

_NOTES = re.compile("read_?me|licen[cs]e|notes|citation", re.IGNORECASE)


def _name(table: Table) -> str:
    return str(table.source) if isinstance(table.source, Path) else "the table"


def _joined(tables: Sequence[Table], how: Reading) -> tuple[pd.DataFrame, np.ndarray]:
    """All tables under the first spelling of each column's name, and each row's table."""
    verbatim = how.client_column, how.group_column, how.text_column, how.image_column
    ids = list(filter(None, verbatim))
    required = [*ids, *filter(None, [how.label_column])]
    frames, known = [], dict[str, None]()
    paths = [table.source for table in tables if isinstance(table.source, Path)]
    reading.check_sizes(paths, paths[0] if len(paths) == 1 else "The data")
    for table in tables:
        frame = reading.read(table.source, required, ids, how.encoding, how.column_names)
        frame = frame.assign(**dict(table.constants))
        outside = table.split == "test" and isinstance(table.source, Path)
        if outside and how.client_column and not reading.find_column(frame, how.client_column):
            frame[how.client_column] = table.client or table.source.stem
        if how.label_column is None and not how.text_column:
            raise InputError(
                f"Which column of {_name(table)} is to be predicted? Give label_column, one of: "
                f"{some(list(frame.columns), 40)}."
            )
        for name in required:
            reading.require_column(frame.columns, name, _name(table))
        frames.append(frame.rename(columns={n: reading.find_column(known, n) or n for n in frame}))
        known |= dict.fromkeys(frames[-1].columns)
    dropped = [reading.require_column(known, name, _name(tables[0])) for name in how.drop_columns]
    for table, frame in zip(tables, frames, strict=True):
        if absent := [name for name in known if name not in frame and name not in dropped]:
            warnings.warn(f"{_name(table)} lacks {some(absent)}: taken as missing.", stacklevel=2)
    origin = np.repeat(np.arange(len(frames)), list(map(len, frames)))
    return frames[0] if len(frames) == 1 else pd.concat(frames, keys=map(_name, tables)), origin


def _warn_of_twins(ids: np.ndarray, name: str) -> None:
    distinct = pd.Series(pd.unique(ids), dtype="str")
    twins = distinct[pd.Series(cells.categories(distinct)).duplicated(keep=False)]
    if len(twins):
        warnings.warn(
            f"These ids in {name!r} count as different, since ids are taken as written: "
            f"{some(sorted(map(repr, twins), key=str.casefold), 6)}.",
            stacklevel=2,
        )


def among_texts(paths: Sequence[Path], how: Reading, *, alone: bool) -> list[Path]:
    """Those of the `paths` that are tables of this data, and not notes on it.

    If none is and they are `alone` as candidates, reading them finds the fault.
    """
    expected = [how.label_column or ""]
    paths = [path for path in paths if not _NOTES.fullmatch(path.stem)]
    reading.check_sizes([p for p in paths if suffix_of(p) in WORKBOOKS], "The data")
    found = [p for p in paths if reading.has_header(p, expected, how.encoding, how.column_names)]
    others = [p for p in paths if p not in found]
    if alone and not found:
        return others
    if others:
        names = some([path.name for path in others])
        warnings.warn(f"Left out as no table with these columns: {names}.", stacklevel=2)
    return found


def _images(
    column: pd.Series, tables: Sequence[Table], origin: np.ndarray, how: Reading
) -> tuple[np.ndarray, Any]:
    """With the range of any 16-bit files."""
    size, paths = how.image_size or how.usual_image_size, []
    check_size(3 * size**2 * len(column), "The list of images")
    for at, table in enumerate(tables):
        paths += listed.paths(column[origin == at], table.source, how.image_folder)
    scale = images.find_range(paths, how.pixel_range)
    return images.ImageFiles(paths, size, scale, how.squash)[:], scale


def read(tables: Sequence[Table], how: Reading) -> Rows:
    frame, origin = _joined(tables, how)

    def find(name: str | None) -> str | None:
        return name and reading.require_column(frame.columns, name, _name(tables[0]))

    client, label, group = map(find, (how.client_column, how.label_column, how.group_column))
    text, image = find(how.text_column), find(how.image_column)
    roles = [
        name for name in (client, label, group, text, image, *map(find, how.drop_columns)) if name
    ]
    if roles.count(label or "") > 1:
        raise InputError(f"{label!r} is the label_column, and can be nothing else. Name another.")
    ids = np.array([table.client for table in tables], object)[origin]
    ids = cells.as_written(frame[client]).astype(object) if client else ids
    labelled = ~labels.is_missing(frame[label]) if label else np.ones(len(frame), bool)
    keep = labelled & (ids != "")
    if not keep.any():
        raise InputError(f"No row has both a client and a value in {label!r}. Name other columns.")
    if client and 2 * ((ids == "") & labelled).sum() > labelled.sum():
        raise InputError(
            f"Most rows have no client in {client!r}. If its cells are merged, or name a client "
            "only on its first row, fill them down."
        )
    if not keep.all():
        warnings.warn(
            f"Left out {(~keep).sum():,} of {len(keep):,} rows for having no label or no client, "
            f"such as {cells.place(frame.iloc[:, 0], int(np.argmin(keep)))}.",
            stacklevel=2,
        )
    frame, origin, ids, groups = frame[keep], origin[keep], ids[keep], None
    if client:
        _warn_of_twins(ids, client)
    if group:
        groups = labels.groups(frame[group])
    categorical = [name for name in map(find, how.categorical_columns) if name]
    kinds, scale = list[Any](), None
    if text:
        parsed = np.array(listed.texts(frame[text]), object)
    elif image:
        parsed, scale = _images(frame[image], tables, origin, how)
    else:
        kinds, parsed = columns.infer(frame.drop(columns=roles), categorical)
    named = {"client": client, "label": label, "group": group, "text": text, "image": image}
    return Rows(
        parsed,
        labels.single(frame[label], how.task) if label else np.zeros(len(frame), int),
        np.array([SPLIT_NUMBERS[table.split] for table in tables])[origin],
        None if ids[0] is None else ids,
        groups,
        kinds,
        np.array([f"{f}:{n}" for f, n in frame.index] if len(tables) > 1 else frame.index),
        how.column_names,
        scale,
        {role: name for role, name in named.items() if name},
        is_language=not label,
    )
