"""Tables of users' rows. This file imports no pandas, which is slow to load."""

from pathlib import Path

PARQUET, WORKBOOKS = (".parquet", ".pq"), (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
#: Beside tables, such a file may as well hold notes.
ANY_TEXT = (".txt", ".data", ".dat")


def suffix_of(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def is_table(path: Path) -> bool:
    return suffix_of(path) in (".csv", ".tsv", ".tab", ".psv", *ANY_TEXT, *PARQUET, *WORKBOOKS)
