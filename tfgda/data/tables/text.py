"""Finds a text table's separator, its header and its rows."""

import csv
import itertools
import re
import statistics
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np
import pandas as pd

from tfgda.data.tables import cells
from tfgda.errors import InputError

_LINES_SEARCHED = 100
_TOTALS = r"(?i)(grand )?(totals?|sum):?"


class Header(NamedTuple):
    separator: str
    names: list[str]
    row: int  # its number, or that of the row before the data if the file has none
    lines: int  # before the data
    width: int  # of the widest row near it
    known: int = 0  # how many of the expected names it has
    is_given: bool = False


def _rows(lines: list[str], separator: str) -> list[tuple[list[str], int]]:
    """Each with the number of its last line."""
    lines = [line.replace("\t", " ").rstrip() for line in lines] if separator == " " else lines
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    return [([cell.strip() for cell in row], reader.line_num) for row in reader]


def _best_header(lines: list[str], expected: Sequence[str], separators: str) -> Header:
    """The row that has most of the expected names; of equals, the fullest and then the first."""
    keys, best = set(map(cells.name_key, expected)), None
    for separator in separators:
        rows = _rows(lines, separator)
        for index, (names, end) in enumerate(rows):
            rank = len(keys & set(map(cells.name_key, names))), sum(map(bool, names)), -index
            if best is None or rank > best[0]:
                width = max(len(later) for later, _ in rows[index:])
                best = rank, Header(separator, names, index + 1, end, width, rank[0])
    return best[1] if best else Header(",", [], 0, 0, 0)


def _cells_by_line(lines: list[str], separator: str) -> list[list[str]]:
    """So that a stray quote mark spoils only its own line, and between tabs not even that."""
    if separator == "\t":
        return [line.rstrip("\r\n").split("\t") for line in lines]
    return [_rows([line], separator)[0][0] for line in lines]


def _is_heading(first: list[str], rest: list[list[str]]) -> bool:
    """Whether a row has words wherever most others have numbers, or numbers the columns."""
    if len(first) > 3 and first == [str(column) for column in range(len(first))]:
        return True
    table = pd.DataFrame([first, *rest], dtype="str")
    numeric = [own for _, own in table.items() if np.isnan(cells.numbers(own[1:])).mean() < 0.5]
    is_word = (np.isnan(cells.numbers(c[:1])) & ~cells.has_no_value(c[:1]) for c in numeric)
    return bool(numeric) and all(is_word)


def _given_header(lines: list[str], names: Sequence[str], path: Path) -> Header:
    """By the first separator that gives most lines a cell for each name. They replace a header."""
    widths = []
    # Commas and spaces come last, since they also occur within cells.
    for separator in "\t;|, ":
        rows = {at: row for at, row in enumerate(_cells_by_line(lines, separator)) if any(row)}
        fitting = [
            at for at, row in rows.items() if len(row) - (not row[-1]) <= len(names) <= len(row)
        ]
        widths.append(statistics.mode(map(len, rows.values())) if rows else 0)
        if 2 * len(fitting) >= len(rows):
            first, *rest = [rows[at][: len(names)] for at in fitting] or [[]]
            above = fitting[0] + 1 if rest and _is_heading(first, rest) else 0
            widest = max(map(len, [names, *rows.values()]))
            return Header(separator, list(names), above, above, widest, is_given=True)
    raise InputError(
        f"The rows of {path} have {next((n for n in widths if n > 1), 1)} cells, and column_names "
        f"has {len(names)} names. Give one for each column."
    )


def find_header(file: IO[str], path: Path, expected: Sequence[str], names: Sequence[str]) -> Header:
    """The `names` serve a file that has no header with the `expected` ones."""
    lines = list(itertools.islice(iter(file.readline, ""), _LINES_SEARCHED))
    if any("\0" in line for line in lines[:1]):
        raise UnicodeError
    header = _best_header(lines, expected, ",;\t|")
    if not header.known:
        spaced = _best_header(lines, expected, " ")
        header = spaced if spaced.known or len(header.names) < 2 else header
    # One cell may well spell a column's name, as a label "spam" does.
    shared = set(map(cells.name_key, names)) & set(map(cells.name_key, header.names))
    has_own = header.known == len(set(expected)) and len(shared) >= min(2, len(header.names))
    return _given_header(lines, names, path) if names and not has_own else header


def has_rows(file: IO[str], header: Header) -> bool:
    """Whether most lines below the header are as wide as it, which those of prose are not."""
    _skip_header(file, header)
    rows = [
        row for row, _ in _rows(list(itertools.islice(file, _LINES_SEARCHED)), header.separator)
    ]
    widths = [len(row) for row in rows if any(row)]
    alike = widths.count(len(header.names))
    return len(header.names) > 1 and 2 * alike > len(widths) and alike >= min(header.row, 2)


def _parse(file: IO[str], header: Header, quoting: int) -> pd.DataFrame:
    _skip_header(file, header)
    table = pd.read_csv(
        file,
        sep=r"\s+" if header.separator == " " else header.separator,
        # One to spare, so that a row with a cell too many is found by its true number.
        names=range(header.width + 1),
        dtype="str",
        na_filter=False,
        skip_blank_lines=False,
        skipinitialspace=True,
        index_col=False,
        quoting=quoting,
    )
    table.index += header.row + 1
    return table.fillna("")


def _skip_header(file: IO[str], header: Header) -> None:
    file.seek(0)
    for _ in range(header.lines):
        file.readline()


def _has_a_row_on_each_line(file: IO[str], header: Header) -> bool:
    _skip_header(file, header)
    return all(
        line.count(header.separator) == len(header.names) - 1 for line in file if line.strip()
    )


def _swallowed(table: pd.DataFrame, header: Header) -> int | None:
    """The first row whose cell has taken in later rows, if most cells of several lines look so.

    Such a cell has a row's separators for each line break. Those of prose have a space after them.
    """
    broken = pd.concat([own[own.str.contains("\n", regex=False)] for _, own in table.items()])
    if broken.empty:
        return None
    mark = re.escape(header.separator)
    separators = broken.str.count(mark if header.separator == "\t" else f"{mark}(?![ \r\n])")
    least = 1 if header.separator == "\t" else broken.str.count("\n") * (len(header.names) - 1)
    swallowed = (separators >= least) & (separators > 0)
    return swallowed.idxmax() if swallowed.mean() > 0.5 else None


def rows_below(file: IO[str], header: Header, path: Path, *, well_quoted: bool) -> pd.DataFrame:
    """Quote marks enclose cells, unless they are stray ones that would join whole rows."""
    try:
        table = _parse(file, header, csv.QUOTE_MINIMAL)
    except pd.errors.ParserError:
        if not _has_a_row_on_each_line(file, header):
            raise
    else:
        if well_quoted or header.separator == " " or (row := _swallowed(table, header)) is None:
            return table
        if header.separator != "\t":  # where quoting is the rule, the file may mean it
            raise InputError(
                f"A quote mark in row {row} of {path} opens a cell that takes in the next rows. "
                'Put such a cell in quotes with its own marks doubled, as in """big".'
            )

    def unquoted(column: pd.Series) -> pd.Series:
        whole = column.str.fullmatch('"([^"]|"")*"')
        return column.mask(whole, column.str[1:-1].str.replace('""', '"'))

    return _parse(file, header, csv.QUOTE_NONE).apply(unquoted)


def without_totals(table: pd.DataFrame, path: Path) -> pd.DataFrame:
    last = table.iloc[-1]
    for name in last.index[last.str.fullmatch(_TOTALS)]:
        if (table[name] == last[name]).sum() == 1:
            warnings.warn(f"Left out row {last.name} of {path} as a row of totals.", stacklevel=2)
            return table.iloc[:-1]
    return table
