"""Reads CSV, TSV, Excel and Parquet files as people and spreadsheets save them."""

import contextlib
import csv
import gzip
import io
import zipfile
import zlib
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import IO

import numpy as np
import pandas as pd
from python_calamine import CalamineError

from tfgda.data.checks import check_size
from tfgda.data.tables import PARQUET, WORKBOOKS, cells, decimal_marks, sizes, suffix_of, text
from tfgda.errors import InputError, first_line, some

_UNNAMED = r"^Unnamed: \d+$"  # the row numbers of a file that pandas wrote, read and wrote again
_DAMAGED = (ValueError, EOFError, OSError, csv.Error, zlib.error, zipfile.BadZipFile, CalamineError)


def find_column(columns: Collection[str], name: str) -> str | None:
    """The column so named, whatever its letter case and spacing."""
    alike = [column for column in columns if cells.name_key(column) == cells.name_key(name)]
    return name if name in alike else alike[0] if len(alike) == 1 else None


def require_column(columns: Collection[str], name: str, source: object) -> str:
    if (found := find_column(columns, name)) is None:
        has_numbers = any(column[:1].isdigit() for column in columns)
        raise InputError(
            f"{source} has no column {name!r}. Its columns are: {some(list(columns), 40)}."
            + " If it has no header, give column_names." * has_numbers
        )
    return found


def read(
    source: Path | pd.DataFrame,
    expected: Sequence[str],
    ids: Sequence[str] = (),
    encoding: str | None = None,
    column_names: Sequence[str] = (),
) -> pd.DataFrame:
    """The table, with each row's number as its index. The cells of a text file stay text.

    Args:
        source: a file, which may be gzipped, or a table.
        expected: names by which to know the header from the lines above it.
        ids: the columns whose cells are never taken for numbers.
        encoding: of a text file. By default UTF-8.
        column_names: for a file that has no header with the `expected` names.
    """
    if isinstance(source, pd.DataFrame):
        return _from_frame(source, "The table")
    check_sizes([source], source)
    with _reading(source, encoding):
        if suffix_of(source) in PARQUET:
            return _from_frame(pd.read_parquet(source), source)
        with _as_text(source, expected, encoding) as file:
            return _text(file, source, expected, ids, column_names)


def check_sizes(paths: Sequence[Path], source: object) -> None:
    """Of all the files together."""
    total = 0
    for path in paths:
        with _reading(path, None):
            total += sizes.unpacked(path)
        check_size(total, source)


def has_header(
    path: Path, expected: Sequence[str], encoding: str | None, names: Sequence[str]
) -> bool:
    """Whether a file is a table with these columns, by its own header or by the `names`."""
    with (
        contextlib.suppress(InputError),
        _reading(path, encoding),
        _as_text(path, expected, encoding) as file,
    ):
        header = text.find_header(file, path, expected, names)
        return text.has_rows(file, header) and all(find_column(header.names, n) for n in expected)
    return False


def _as_text(path: Path, expected: Sequence[str], encoding: str | None) -> IO[str]:
    if suffix_of(path) in WORKBOOKS:
        return _sheet(path, expected)
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    return opener(path, "rt", encoding=encoding or "utf-8-sig", newline="")


@contextlib.contextmanager
def _reading(source: Path, encoding: str | None) -> Iterator[None]:
    """Makes the errors of reading a file the user's."""
    try:
        yield
    except InputError:
        raise
    except (UnicodeError, LookupError) as error:
        raise InputError(
            f"{source} cannot be read as {encoding or 'UTF-8'} text. Save it as CSV UTF-8, or "
            "give its encoding, such as cp1252 or utf-16."
        ) from error
    except _DAMAGED as error:
        raise InputError(
            f"{source} cannot be read as a table: {first_line(error).rstrip('.')}. Check that it "
            "is whole, and that cells which hold the separator are quoted."
        ) from error


def _sheet(path: Path, expected: Sequence[str]) -> IO[str]:
    """As CSV, the one sheet that has the most of the `expected` names."""
    book = pd.read_excel(path, None, header=None, dtype=str, na_filter=False, engine="calamine")
    filled = {name: s.loc[:, (s != "").any()] for name, s in book.items() if not s.empty} or book
    files = {n: io.StringIO(s.to_csv(header=False, index=False), "") for n, s in filled.items()}
    known = {name: text.find_header(file, path, expected, ()).known for name, file in files.items()}
    best = [name for name in known if known[name] == max(known.values())]
    if len(best) > 1:
        raise InputError(
            f"The sheets {some(best)} of {path} may each be the table. Save each as a file of its "
            "own, and give one of them or their folder."
        )
    files[best[0]].seek(0)
    return files[best[0]]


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


def _text(
    file: IO[str], path: Path, expected: Sequence[str], ids: Sequence[str], given: Sequence[str]
) -> pd.DataFrame:
    header = text.find_header(file, path, expected, given)
    if not any(header.names):
        return _not_empty(pd.DataFrame(), path)
    numbers = ~np.isnan(cells.numbers(pd.Series(header.names, dtype="str")))
    if not (header.is_given or header.known) and 2 * numbers.sum() >= len(numbers):
        raise InputError(
            f"{path} seems to have no header: its first row is {some(header.names, 6)}. Give "
            f"column_names, with a name for each of its {len(numbers)} columns."
        )
    is_workbook = suffix_of(path) in WORKBOOKS
    table = text.rows_below(file, header, path, well_quoted=is_workbook)
    table = table.apply(lambda column: column.str.strip()) if len(table) else table
    names = _checked_names(header.names, path) + [""] * (header.width + 1 - len(header.names))
    # A first column without a name holds row numbers, as pandas and R write them.
    numbered = table[0].tolist() == [str(row + 1) for row in range(len(table))]
    if (
        numbered
        and not header.is_given
        and header.names[0]
        and (table[len(header.names)] != "").mean() > 0.5
    ):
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
    table = _not_empty(text.without_totals(_not_empty(table, path), path), path)
    verbatim = [found for name in ids if (found := find_column(table.columns, name))]
    # A workbook's numbers have a point, whatever its cells of text have.
    decimal_marks.unify(table, verbatim, header.separator, by_column=is_workbook)
    return table
