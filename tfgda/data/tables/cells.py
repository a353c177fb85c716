"""What the cells of a column mean: a number, a date, a category or nothing."""

import re
import unicodedata
from collections.abc import Callable

import numpy as np
import pandas as pd

from tfgda.errors import InputError

_MISSING = ("", "na", "n/a", "nan", "null", "?", "#n/a", "<na>", "nat", "\\n")
# Categories in their own right, but not among numbers or dates. Systems write such years for none.
_NEVER = "(?:0000|0001|2999|9999)"
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_NO_VALUE = (
    rf"|--?|none|unknown|missing|not \w+|{_NEVER}[/.-]\d\d?[/.-]\d\d?.*"
    rf"|(?:\d\d?[/.-]\d\d?[/.-]|\d\d?[ /-]?{_MONTH}[ /-]?|{_MONTH} \d\d?,? ){_NEVER}(?:[ :t].*)?"
)
_BLANKS = r"[\x00-\x20" + "\xa0\u200b\u202f\ufeff]+"
_UNIT = r"^([$€£¥])\s*|\s*([%$€£¥]|kg|lbs?|mg|cm|mm|km|ml|mmhg|°[cf])$|\s+([a-zµμ°][\w/°]{0,7})$"
# With full stops, 17.1.10 is a version.
_DAY_AND_MONTH = r"(?:\d\d?[/-]\d\d?[/-](?:\d\d)?|\d\d?\.\d\d?\.\d\d|\d\d\.\d\d\.)\d\d(?:\s|$)"
_OTHER_DATES = (
    r"\d{4}[/.-]\d\d?[/.-]\d\d?|(?:19|20)\d\d-(?:0\d|1[012])$"
    rf"|\d\d?[ /-]?{_MONTH}[ /-]?\d\d|{_MONTH} \d\d?,? \d\d"
)
_SHORT_YEAR = (
    r"^(\d\d?[/. -]\d\d?[/. -]|\d\d?[/. -]?[A-Za-z]+[/. -]?|[A-Za-z]+ \d\d?,? )(%s\d)(\s|$)"
)


def place(column: pd.Series, at: int) -> str:
    """The row at this position, for a message."""
    row = column.index[at]
    return f"row {row[1]} of {row[0]}" if isinstance(row, tuple) else f"row {row}"


def where(column: pd.Series, marked: np.ndarray) -> str:
    """The first marked cell, for a message."""
    first = int(np.argmax(marked))
    return f"The column {column.name!r} holds {str(column.iloc[first])!r} in {place(column, first)}"


def _by_value(column: pd.Series, convert: Callable[[pd.Series], pd.Series]) -> np.ndarray:
    """Converts each distinct cell once, from its text."""
    codes, distinct = pd.factorize(column.astype("str").fillna(""))
    return convert(pd.Series(distinct, dtype="str")).to_numpy()[codes]


def _spaced(text: pd.Series) -> pd.Series:
    """Spaces that look alike are alike, and invisible characters do not count."""
    return text.str.replace(_BLANKS, " ", regex=True).str.strip()


def _plain(text: pd.Series) -> pd.Series:
    """Without the differences of case, width, spacing and full stops that typing brings."""
    text = _spaced(text.str.normalize("NFKC")).str.lower().str.replace("−", "-")
    text = text.str.replace(r"\.0*$", "", regex=True)
    return text.mask(text.isin(_MISSING), "")


def categories(column: pd.Series) -> np.ndarray:
    """The same text for all spellings of a category, and "" where the cell is missing."""
    return _by_value(column, _plain)


def has_no_value(column: pd.Series) -> np.ndarray:
    """Where a number or a date is missing."""
    return _by_value(column, lambda text: _plain(text).str.fullmatch(_NO_VALUE))


def as_written(column: pd.Series) -> np.ndarray:
    """For ids, where "007" is not 7 and "NA" may be a place."""
    if column.dtype.kind == "f" and not (column.dropna() % 1).any():
        column = column.astype("Int64")  # whole numbers that a missing cell made floats
    return _by_value(column, lambda text: _spaced(text.str.normalize("NFC")))


def _numbers(text: pd.Series) -> pd.Series:
    text = _plain(text).str.replace(r"^\((.*)\)$|^(.+)-$", r"-\1\2", regex=True)
    text = text.str.replace(r"^-([$€£¥])", r"\1-", regex=True).str.replace(_UNIT, "", regex=True)
    return pd.to_numeric(text, errors="coerce").astype(float)


def numbers(column: pd.Series) -> np.ndarray:
    """NaN where a cell is no number."""
    if column.dtype.kind in "iuf":
        return column.to_numpy(float, na_value=np.nan)
    try:
        return column.replace("", None).astype("float64[pyarrow]").to_numpy(float, na_value=np.nan)
    except (ValueError, TypeError, NotImplementedError):
        return _by_value(column, _numbers)


def unit(column: pd.Series, expected: str | None) -> str | None:
    """The one that the cells name, which must be any that is `expected`."""
    if (
        column.dtype.kind in "iuf"
        or not column.astype("str").str.contains("[0-9] *[^0-9. ]|[$€£¥]").any()
    ):
        return expected
    units = _by_value(column, lambda t: _plain(t).str.extract(_UNIT).fillna("").sum(axis=1))
    units = np.where(np.isnan(numbers(column)), "", units)
    found = list(dict.fromkeys(filter(None, [expected, *pd.unique(units)])))
    if len(found) > 1:
        raise InputError(
            f"{where(column, units == found[1])}, but other cells are in {found[0]}. "
            "Use one unit, or make it one of the categorical_columns."
        )
    return str(found[0]) if found else None


def is_date(column: pd.Series) -> np.ndarray:
    if column.dtype.kind == "M":
        return column.notna().to_numpy()
    return _by_value(column, lambda t: _plain(t).str.match(f"{_DAY_AND_MONTH}|{_OTHER_DATES}"))


def day_first(column: pd.Series, otherwise: bool | None = None) -> bool | None:
    """Whether 01/02/2024 is in February here. None if no cell is written so."""
    text = pd.Series(pd.unique(categories(column)), dtype="str")
    parts = text[text.str.match(_DAY_AND_MONTH)].str.extract(r"(\d+)\D(\d+)").astype(int)
    if parts.empty:
        return None
    first, second = (parts.max() > 12).tolist()
    if first != second:
        return first
    if not first and (otherwise is not None or text.str.match(r"\d\d?\.").any()):
        return otherwise is not False
    marked = _by_value(column, lambda t: _plain(t).str.match(_DAY_AND_MONTH))
    raise InputError(
        f"{where(column, marked)}, and its dates do not agree on, or do not show, whether the day "
        "or the month is first. Write them as 2024-01-31, or make it one of the drop_columns."
    )


def days(column: pd.Series, day_is_first: bool | None) -> np.ndarray:
    """Since 1970, or NaN where a cell is no date."""

    def convert(text: pd.Series) -> pd.Series:
        text = (
            text.str.normalize("NFKC").str.strip().mask(_plain(text).str.fullmatch(_NO_VALUE), "")
        )
        # SAS writes a time as 31JAN45:12:00.
        text = text.str.replace(r"^(\d\d[A-Za-z]{3}\d+):", r"\1 ", regex=True)
        # Excel's rule, which does not change with the day on which it is applied.
        for tens, century in (("[0-2]", "20"), ("[3-9]", "19")):
            text = text.str.replace(_SHORT_YEAR % tens, rf"\g<1>{century}\2\3", regex=True)
        dates = pd.Series(pd.NaT, text.index, "datetime64[us, UTC]")
        for pattern, flag in ((_OTHER_DATES, False), (_DAY_AND_MONTH, bool(day_is_first))):
            own = text[text.str.match(pattern, case=False)]
            parsed = pd.to_datetime(own, format="mixed", dayfirst=flag, utc=True, errors="coerce")
            dates[own.index] = parsed.dt.as_unit("us")
        return (dates - pd.Timestamp("1970-01-01", tz="UTC")).dt.total_seconds() / 86_400

    return _by_value(column, convert)


def name_key(name: object) -> str:
    """The same for "Patient ID" and "patient_id"."""
    text = unicodedata.normalize("NFKC", str(name)).casefold()
    return re.sub(r"[\W_]+", "", text) or text.strip()
