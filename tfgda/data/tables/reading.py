"""Reads CSV, TSV and Parquet files as people and spreadsheets save them."""

import csv
import gzip
import itertools
import warnings
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import IO, NamedTuple

import pandas as pd

from tfgda.data.checks import check_size
from tfgda.data.tables import PARQUET, WORKBOOKS, cells, decimal_marks, suffix_of
from tfgda.errors import InputError, first_line, some

_LINES_SEARCHED = 100
_UNNAMED = r"^Unnamed: \d+$"  # the row numbers of a file that pandas wrote, read and wrote again
_TOTALS = r"(?i)(grand )?(totals?|sum):?"


def find_column(columns: Collection[str], name: str) -> str | None:
    """The column so named, whatever its letter case and spacing."""
    alike = [column for column in columns if cells.name_key(column) == cells.name_key(name)]
    return name if name in alike else alike[0] if len(alike) == 1 else None


def require_column(columns: Collection[str], name: str, source: object) -> str:
    if (found := find_column(columns, name)) is None:
        raise InputError(
            f"{source} has no column {name!r}. Its columns are: {some(list(columns), 40)}."
        )
    return found


def read(
    source: Path | pd.DataFrame,
    expected: Sequence[str],
    ids: Sequence[str] = (),
    encoding: str | None = None,
) -> pd.DataFrame:
    """The table, with each row's number as its index. The cells of a text file stay text.

    Args:
        source: a file, which may be gzipped, or a table.
        expected: names by which to know the header from the lines above it.
        ids: the columns whose cells are never taken for numbers.
        encoding: of a text file. By default UTF-8.
    """
    if isinstance(source, pd.DataFrame):
        return _from_frame(source, "The table")
    if suffix_of(source) in WORKBOOKS:
        raise InputError(f"{source} is a workbook. Save its sheet as CSV UTF-8.")
    try:
        if suffix_of(source) in PARQUET:
            return _from_frame(_parquet(source), source)
        # While it is read, a table takes about ten times its size as text, and gzip hides more.
        packed = source.suffix.lower() == ".gz"
        check_size((12 if packed else 4) * source.stat().st_size, source)
        opener = gzip.open if packed else open
        with opener(source, "rt", encoding=encoding or "utf-8-sig", newline="") as file:
            return _text(file, source, expected, ids)
    except InputError:
        raise
    except (UnicodeError, LookupError) as error:
        raise InputError(
            f"{source} cannot be read as {encoding or 'UTF-8'} text. Save it as CSV UTF-8, or "
            "give its encoding, such as cp1252 or utf-16."
        ) from error
    except (ValueError, EOFError, OSError, csv.Error) as error:
        raise InputError(
            f"{source} cannot be read as a table: {first_line(error).rstrip('.')}. Check that it "
            "is whole, and that cells which hold the separator are quoted."
        ) from error


def _parquet(path: Path) -> pd.DataFrame:
    from pyarrow import parquet

    metadata = parquet.read_metadata(path)
    check_size(8 * metadata.num_rows * metadata.num_columns, path)
    return pd.read_parquet(path)


def _from_frame(frame: pd.DataFrame, source: object) -> pd.DataFrame:
    named = [name for name in frame.index.names if name is not None and name not in frame.columns]
    table = (frame.reset_index(named) if named else frame).reset_index(drop=True)
    table.columns = _checked_names([str(name) for name in table.columns], source)
    for name, column in list(table.items()):
        first = next(iter(column.dropna().head(1)), None)
        if column.dtype.kind == "m":
            table[name] = column / pd.Timedelta(days=1)
        elif not pd.api.types.is_scalar(first):
            table.attrs.setdefault("nested", []).append(name)
        elif isinstance(first, bytes):
            table[name] = column.map(_decoded, na_action="ignore")
        elif column.dtype == object:
            table[name] = column.astype("str")
    table = table.drop(columns=table.filter(regex=_UNNAMED).columns)
    return _not_empty(table, source)


def _decoded(cell: bytes) -> str:
    return cell.decode(errors="backslashreplace")


def _checked_names(names: list[str], source: object) -> list[str]:
    if twice := [name for name in dict.fromkeys(names) if name and names.count(name) > 1]:
        raise InputError(f"{source} has two columns named {twice[0]!r}. Rename one.")
    return names


def _not_empty(table: pd.DataFrame, source: object) -> pd.DataFrame:
    if table.empty:
        raise InputError(f"{source} has no rows of data. Give a header and a row for each example.")
    return table


class _Header(NamedTuple):
    separator: str
    names: list[str]
    row: int
    lines: int  # before it
    width: int  # of the widest row near it


def _find_header(lines: list[str], expected: Sequence[str]) -> _Header:
    """The row that has most of the expected names; of equals, the fullest and then the first."""
    keys, best = set(map(cells.name_key, expected)), None
    for separator in ",;\t|":
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
        rows = [(row, reader.line_num) for row in reader]
        before = [0, *(end for _, end in rows)]
        for index, (row, _) in enumerate(rows):
            names = [name.strip() for name in row]
            rank = len(keys & set(map(cells.name_key, names))), sum(map(bool, names)), -index
            if best is None or rank > best[0]:
                width = max(len(later) for later, _ in rows[index:])
                best = rank, _Header(separator, names, index + 1, before[index], width)
    return best[1] if best else _Header(",", [], 1, 0, 0)


def _text(file: IO[str], path: Path, expected: Sequence[str], ids: Sequence[str]) -> pd.DataFrame:
    head = list(itertools.islice(iter(file.readline, ""), _LINES_SEARCHED))
    if any("\0" in line for line in head[:1]):
        raise UnicodeError
    header = _find_header(head, expected)
    if not any(header.names):
        return _not_empty(pd.DataFrame(), path)
    file.seek(0)
    for _ in range(header.lines):
        file.readline()
    table = pd.read_csv(
        file,
        sep=header.separator,
        # One to spare, so that a row with a cell too many is found below, by its true number.
        names=range(header.width + 1),
        dtype="str",
        na_filter=False,
        skip_blank_lines=False,
        skipinitialspace=True,
        index_col=False,
    ).iloc[1:]
    table.index += header.row
    table = table.fillna("").apply(lambda column: column.str.strip()) if len(table) else table
    names = _checked_names(header.names, path) + [""] * (header.width + 1 - len(header.names))
    # A first column without a name holds row numbers, as pandas and R write them.
    numbered = table[0].tolist() == [str(row + 1) for row in range(len(table))]
    if numbered and header.names[0] and (table[len(header.names)] != "").mean() > 0.5:
        names = ["", *names[:-1]]
    for position in (at for at, name in enumerate(names) if at and not name):
        if (filled := table[position] != "").any():
            raise InputError(
                f"Row {filled.idxmax()} of {path} has {table[position][filled].iloc[0]!r} in "
                f"column {position + 1}, which has no name. Name it, or quote cells that hold "
                f"{header.separator!r}."
            )
    table = table.set_axis(names, axis=1).loc[:, [bool(name) for name in names]]
    table = table.drop(columns=table.filter(regex=_UNNAMED).columns)
    # Files that were joined end to end repeat their header.
    table = table[(table != "").any(axis=1) & (table != table.columns).any(axis=1)]
    table = _not_empty(_without_totals(_not_empty(table, path), path), path)
    verbatim = [found for name in ids if (found := find_column(table.columns, name))]
    decimal_marks.unify(table, verbatim, header.separator)
    return table


def _without_totals(table: pd.DataFrame, path: Path) -> pd.DataFrame:
    last = table.iloc[-1]
    for name in last.index[last.str.fullmatch(_TOTALS)]:
        if (table[name] == last[name]).sum() == 1:
            warnings.warn(f"Left out row {last.name} of {path} as a row of totals.", stacklevel=2)
            return table.iloc[:-1]
    return table
