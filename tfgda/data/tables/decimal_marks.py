"""Rewrites numbers such as 1.234,5 and 1,234.5 as 1234.5."""

from collections.abc import Collection

import pandas as pd

from tfgda.data.tables import cells
from tfgda.errors import InputError

# Patterns for whole columns have [0-9]: for \d, pandas leaves Arrow for Python's slower engine.
_SPACES = " \u00a0\u202f'"
_EDGE = r"[\s()+−$€£¥%-]*"


def _pattern(decimal: str, thousands: str) -> str:
    whole = rf"(?:\d*|[1-9]\d?\d?(?:[{thousands}{_SPACES}]\d\d\d)+)"
    return rf"{_EDGE}{whole}(?:[{decimal}]\d+)?(?:[eE][+-]?\d+)?{_EDGE}(?:\s[^\d\s]\S*)?"


_WITH_POINT, _WITH_COMMA = _pattern(".", ","), _pattern(",", ".")


def unify(
    table: pd.DataFrame, verbatim: Collection[str], separator: str, *, by_column: bool
) -> None:
    """A cell that can be read in only one way decides for its column, or else for the file."""
    columns, evidence = {}, {}
    names = table.columns.difference(list(verbatim))
    marked = (table[name].str.contains(f"[0-9][,{_SPACES}][0-9]|^,[0-9]").any() for name in names)
    if separator != ";" and not any(marked):
        return
    for name in names:
        text = table[name]
        if not text.str.contains(f"[0-9][.,{_SPACES}][0-9]|^,[0-9]").any():
            continue
        codes, distinct = text.factorize()
        point, comma = (distinct.str.fullmatch(form)[codes] for form in (_WITH_POINT, _WITH_COMMA))
        if (point | comma).mean() > 0.5:
            columns[name] = point, comma
            if (point != comma).any():
                evidence[name] = (comma & ~point).sum() > (point & ~comma).sum()
    for name, (point, comma) in columns.items():
        text = table[name]
        others = set() if by_column else set(evidence.values())
        votes = {evidence[name]} if name in evidence else others
        # Semicolons suggest a decimal comma, so there even 3.250 is in doubt.
        doubtful = text.str.contains(
            "[0-9][.,][0-9]" if separator == ";" else "[0-9],[0-9]"
        ).to_numpy()
        if len(votes) != 1 and separator != "," and doubtful.any():
            raise InputError(
                f"{cells.where(text, doubtful)}, where the mark may be for thousands or decimals. "
                "Save the file with commas between cells, and a point for decimals."
            )
        by_comma = votes == {True}
        if by_comma or text.str.contains(f"[0-9][,{_SPACES}][0-9]").any():
            codes, distinct = text.factorize()
            thousands = rf"[{'.' if by_comma else ','}{_SPACES}](\d\d\d)"
            plain = distinct.str.replace(thousands, r"\1", regex=True).str.replace(",", ".")
            table[name] = text.mask(comma if by_comma else point, plain.take(codes).array)
