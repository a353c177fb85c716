"""Rows from one table or several: their clients, labels, groups and features."""

import re
import warnings
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from federated.data import persons, split_column
from federated.data.rows import SPLIT_NUMBERS, TEST, TRAIN, UNUSED, Reading, Rows, Table
from tfgda.data import images
from tfgda.data.checks import check_size
from tfgda.data.tables import WORKBOOKS, cells, columns, labels, listed, reading, suffix_of
from tfgda.errors import InputError, some

_NOTES = re.compile("read_?me|licen[cs]e|notes|citation", re.IGNORECASE)
_ROLES = "client", "label", "time", "group", "split", "text", "image"


def _name(table: Table) -> str:
    return str(table.source) if isinstance(table.source, Path) else "the table"


def _refuse_rule_in_name(frame: pd.DataFrame, label: str) -> None:
    rule = labels.THRESHOLD.search(label)
    if rule and not reading.find_column(frame.columns, label):
        raise InputError(
            f"There is no column {label!r}. For a threshold, give "
            f"--label_column={label[: rule.start()]} --positive_label='{rule[0].strip()}'."
        )


def _dropped(names: Collection[str], how: Reading, tables: Sequence[Table]) -> list[str]:
    """A site need not have what the others drop."""
    asked = (n for n in how.drop_columns if not how.site or reading.find_column(names, n))
    return [reading.require_column(names, name, _name(tables[0])) for name in asked]


def _joined(tables: Sequence[Table], how: Reading) -> tuple[pd.DataFrame, np.ndarray]:
    """All tables under the first spelling of each column's name, and each row's table."""
    verbatim = how.client_column, how.group_column, how.text_column, how.image_column
    ids = list(filter(None, verbatim))
    required = [*ids, *filter(None, [how.label_column, how.time_column])]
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
        _refuse_rule_in_name(frame, how.label_column or "")
        for name in required:
            reading.require_column(frame.columns, name, _name(table))
        frames.append(frame.rename(columns={n: reading.find_column(known, n) or n for n in frame}))
        known |= dict.fromkeys(frames[-1].columns)
    dropped = _dropped(known, how, tables)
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


def _listed_files(
    column: pd.Series, tables: Sequence[Table], origin: np.ndarray, how: Reading
) -> list[Path]:
    check_size(
        3 * (how.image_size or how.usual_image_size) ** 2 * len(column), "The list of images"
    )
    own = ((column[origin == at], table.source) for at, table in enumerate(tables))
    return [path for pair in own for path in listed.paths(*pair, how.image_folder)]


def _kept(frame: pd.DataFrame, ids: np.ndarray, named: dict[str, str]) -> np.ndarray:
    """The rows that have a label and a client."""
    client, label = named.get("client"), named.get("label")
    labelled = ~labels.is_missing(frame[label]) if label else np.ones(len(frame), bool)
    if "time" in named:
        labelled &= ~cells.has_no_value(frame[named["time"]]).astype(bool)
    keep = labelled & (ids != "")
    if not keep.any():
        raise InputError(f"No row has both a client and a value in {label!r}. Name other columns.")
    if client and 2 * ((ids == "") & labelled).sum() > labelled.sum():
        raise InputError(
            f"Most rows have no client in {client!r}. If its cells are merged, or name a client "
            "only on its first row, fill them down."
        )
    _warn_of_left_out(frame, ~keep, "no label or no client")
    return keep


def _warn_of_left_out(frame: pd.DataFrame, marked: np.ndarray, reason: str) -> None:
    if marked.any():
        warnings.warn(
            f"Left out {marked.sum():,} of {len(marked):,} rows for having {reason}, "
            f"such as {cells.place(frame.iloc[:, 0], int(np.argmax(marked)))}.",
            stacklevel=2,
        )


def _labels(
    frame: pd.DataFrame, named: dict[str, str], how: Reading
) -> tuple[np.ndarray, str | None]:
    """With the rule that made two classes of them, if one did."""
    if "label" not in named:
        return np.zeros(len(frame), int), None
    column, rule = frame[named["label"]], how.positive_label
    if how.site:  # which may well have one class only
        rule = rule if how.site.is_ruled else None
    mark = labels.positives if how.site else labels.by_rule
    if "time" in named:
        marked = mark(column, rule) if rule else None
        return labels.outcomes(frame[named["time"]], column, marked), rule
    if (
        not rule
        or how.task == "regression"
        or (not how.site and labels.is_one_of_two(column, rule))
    ):
        return labels.single(column, how.task), None
    return mark(column, rule).astype("int64"), rule


def read(tables: Sequence[Table], how: Reading, *, replaces_test: bool = False) -> Rows:
    """With `replaces_test`, rows that only a column marks for testing are left out."""
    frame, origin = _joined(tables, how)

    def find(name: str) -> str:
        return reading.require_column(frame.columns, name, _name(tables[0]))

    given = {role: getattr(how, f"{role}_column") for role in _ROLES}
    named = {role: find(name) for role, name in given.items() if name}
    unused = [*named.values(), *(dropped := _dropped(frame.columns, how, tables))]
    for role in (r for r in ("label", "time", "split") if unused.count(named.get(r, "")) > 1):
        raise InputError(
            f"{named[role]!r} is the {role}_column, and can be nothing else. Name another."
        )
    categorical = list(map(find, how.categorical_columns))
    ids = np.array([table.client for table in tables], object)[origin]
    ids = cells.as_written(frame[named["client"]]).astype(object) if "client" in named else ids
    keep = _kept(frame, ids, named)
    split = np.array([SPLIT_NUMBERS[table.split] for table in tables])[origin]
    if how.finds_split:
        others = {*unused, *categorical} - {named.get("split")}
        found, by_column = split_column.find(frame.drop(columns=list(others)), named.get("split"))
        if by_column is not None:
            named["split"], unused = found[0], unused + found
            empty = keep & (split == TRAIN) & (by_column == UNUSED)
            _warn_of_left_out(frame, empty, f"no split in {found[0]!r}")
            keep &= ~empty & ~(replaces_test & (split == TRAIN) & (by_column == TEST))
            split = np.where(split == TRAIN, by_column, split)
    frame, origin, ids, split = frame[keep], origin[keep], ids[keep], split[keep]
    if "client" in named:
        _warn_of_twins(ids, named["client"])
    group = frame[named["group"]] if "group" in named else None
    kinds, scale, examples, useless = list[Any](), None, list[Any](), dict[str, str]()
    if "text" in named:
        parsed = np.array(examples := listed.texts(frame[named["text"]]), object)
    elif "image" in named:
        examples = _listed_files(frame[named["image"]], tables, origin, how)
        scale, size = images.find_range(examples, how.pixel_range), how.image_size
        parsed = images.ImageFiles(examples, size or how.usual_image_size, scale, how.squash)[:]
    elif how.site and how.site.columns:
        kinds = list(how.site.columns)
        values = ((one, one.parse(frame[find(one.name)])) for one in kinds)
        parsed = pd.DataFrame(
            {c.name: pd.Categorical(v) if c.kind == "category" else v for c, v in values}
        )
    else:
        kinds, parsed = columns.infer(frame.drop(columns=unused), categorical)
        useless = parsed.attrs.pop("useless")
    groups = None if group is None else labels.groups(group)
    if examples and "label" in named and len(set(labels.linked(examples, None))) < len(examples):
        groups = labels.linked(examples, group)
    y, rule = _labels(frame, named, how)
    person_ids = None
    if kinds and group is None:  # a dropped id still counts
        person_ids = persons.ids(frame.drop(columns=[*named.values(), *categorical]))
    return Rows(
        parsed,
        y,
        split,
        None if ids[0] is None else ids,
        groups,
        kinds,
        np.array([f"{f}:{n}" for f, n in frame.index] if len(tables) > 1 else frame.index),
        how.column_names,
        scale,
        named | ({"positive": rule} if rule else {}),
        is_language="label" not in named,
        useless=useless,
        dropped=dropped,
        categorical=categorical,
        person_ids=person_ids,
    )
