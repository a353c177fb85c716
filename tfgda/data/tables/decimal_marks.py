"""Rewrites numbers such as 1.234,5 and 1,234.5 as 1234.5."""

from collections.abc import Collection

import pandas as pd

from tfgda.data.tables import cells
from tfgda.errors import InputError

_SPACES = " \u00a0\u202f'"
_EDGE = r"[\s()+−$€£¥%-]*"


def _pattern(decimal: str, thousands: str) -> str:
    whole = rf"(?:\d*|[1-9]\d?\d?(?:[{thousands}{_SPACES}]\d\d\d)+)"
    return rf"{_EDGE}{whole}(?:[{decimal}]\d+)?(?:[eE][+-]?\d+)?{_EDGE}(?:\s[^\d\s]\S*)?"


_WITH_POINT, _WITH_COMMA = _pattern(".", ","), _pattern(",", ".")


def unify(table: pd.DataFrame, verbatim: Collection[str], separator: str) -> None:
    """A cell that can be read in only one way decides for its column, or else for the file."""
    columns, evidence = {}, {}
    for name in table.columns.difference(list(verbatim)):
        text = table[name]
        if not text.str.contains(rf"\d[.,{_SPACES}]\d|^,\d").any():
            continue
        point, comma = text.str.fullmatch(_WITH_POINT), text.str.fullmatch(_WITH_COMMA)
        if (point | comma).mean() > 0.5:
            columns[name] = point, comma
            if (point != comma).any():
                evidence[name] = (comma & ~point).sum() > (point & ~comma).sum()
    for name, (point, comma) in columns.items():
        text = table[name]
        votes = {evidence[name]} if name in evidence else set(evidence.values())
        # Semicolons suggest a decimal comma, so there even 3.250 is in doubt.
        doubtful = text.str.contains(r"\d[.,]\d" if separator == ";" else r"\d,\d").to_numpy()
        if len(votes) != 1 and separator != "," and doubtful.any():
            raise InputError(
                f"{cells.where(text, doubtful)}, where the mark may be for thousands or decimals. "
                "Save the file with commas between cells, and a point for decimals."
            )
        by_comma = votes == {True}
        if by_comma or text.str.contains(rf"\d[,{_SPACES}]\d").any():
            thousands = rf"[{'.' if by_comma else ','}{_SPACES}](\d\d\d)"
            plain = text.str.replace(thousands, r"\1", regex=True).str.replace(",", ".")
            table[name] = text.mask(comma if by_comma else point, plain)
