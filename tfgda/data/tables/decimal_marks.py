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
        has_comma = text.str.contains(r"\d,\d").to_numpy()
        if len(votes) != 1 and separator != "," and has_comma.any():
            raise InputError(
                f"{cells.where(text, has_comma)}, where the comma may mark thousands or decimals. "
                "Save the numbers with a decimal point, and without marks for thousands."
            )
        by_comma = votes == {True}
        if by_comma or text.str.contains(rf"\d[,{_SPACES}]\d").any():
            thousands = rf"[{'.' if by_comma else ','}{_SPACES}](\d\d\d)"
            plain = text.str.replace(thousands, r"\1", regex=True).str.replace(",", ".")
            table[name] = text.mask(comma if by_comma else point, plain)
