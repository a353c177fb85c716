"""Tables of users' rows. This file imports no pandas, which is slow to load."""

from pathlib import Path

PARQUET, WORKBOOKS = (".parquet", ".pq"), (".xlsx", ".xls", ".ods")


def suffix_of(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def is_table(path: Path) -> bool:
    return suffix_of(path) in (".csv", ".tsv", ".tab", ".txt", ".psv", *PARQUET, *WORKBOOKS)
