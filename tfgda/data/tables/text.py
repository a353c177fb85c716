"""Finds a text table's separator, its header and its rows."""

import csv
import itertools
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import IO, NamedTuple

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


def _rows(lines: list[str], separator: str) -> list[tuple[list[str], int]]:
    """Each with the number of its last line."""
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


def _given_header(lines: list[str], names: Sequence[str], path: Path) -> Header:
    """By the separator that gives most lines a cell for each name."""
    candidates = []
    for separator in "\t,;| ":
        # Line by line, so that a stray quote mark spoils only its own.
        rows = [_rows([line.rstrip()], separator)[0][0] for line in lines if line.strip()]
        widths = [len(row) for row in rows]
        if separator != " ":
            plain = [line.count(separator) + 1 for line in lines if line.strip()]
            widths = max(widths, plain, key=lambda own: own.count(len(names)))
        candidates.append((widths.count(len(names)), max(widths, default=0), separator, widths))
    fitting, widest, separator, widths = max(candidates, key=lambda one: (one[0], one[2] != " "))
    if 2 * fitting < len(widths):
        found = max((one[1] for one in candidates[:-1] if one[1] > 1), default=candidates[-1][1])
        raise InputError(
            f"The rows of {path} have {found} cells, and column_names has {len(names)} names. "
            "Give one for each column."
        )
    return Header(separator, list(names), 0, 0, max(widest, len(names)))


def find_header(file: IO[str], path: Path, expected: Sequence[str], names: Sequence[str]) -> Header:
    """The `names` serve a file that has no header with the `expected` ones."""
    lines = list(itertools.islice(iter(file.readline, ""), _LINES_SEARCHED))
    if any("\0" in line for line in lines[:1]):
        raise UnicodeError
    header = _best_header(lines, expected, ",;\t|")
    if len(header.names) < 2 and not header.known:
        header = _best_header(lines, expected, " ")
    if names and header.known < max(len(set(expected)), 1):
        return _given_header(lines, names, path)
    return header


def _parse(file: IO[str], header: Header, quoting: int) -> pd.DataFrame:
    _skip_header(file, header)
    table = pd.read_csv(
        file,
        sep=header.separator,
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


def _refuse_swallowed_rows(broken: pd.Series, header: Header, path: Path) -> None:
    """`broken` has the cells with line breaks. Prose seldom has a row's separators on each line."""
    separators = broken.map(lambda cell: cell.count(header.separator))
    breaks = broken.str.count("\n")
    swallowed = (breaks > 1) & (separators >= breaks * (len(header.names) - 1))
    if len(header.names) > 2 and swallowed.mean() > 0.5:
        raise InputError(
            f"A quote mark in row {swallowed.idxmax()} of {path} opens a cell that takes in the "
            'next rows. Put such a cell in quotes with its own marks doubled, as in """big".'
        )


def rows_below(file: IO[str], header: Header, path: Path) -> pd.DataFrame:
    """Quote marks enclose cells, unless that would join lines which are each a whole row."""
    try:
        table = _parse(file, header, csv.QUOTE_MINIMAL)
        broken = pd.concat([own[own.str.contains("[\r\n]")] for _, own in table.items()])
        if broken.empty:
            return table
    except pd.errors.ParserError:
        if not _has_a_row_on_each_line(file, header):
            raise
    else:
        if not _has_a_row_on_each_line(file, header):
            _refuse_swallowed_rows(broken, header, path)
            return table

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
