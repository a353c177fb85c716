"""Means over seeds, as numbers and as text."""

import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from tfgda.intervals import mean_and_margin


def cell(value: Any) -> str:
    """Marks what a spreadsheet would run as a formula."""
    text = str(value)
    return f"'{text}" if re.match(r"[=@\t\r]|[+-](?![\d.]*$)", text) else text


def estimate(name: str, values: Sequence[float | None]) -> dict[str, float]:
    """The mean as `name`, and half its 95% interval as `name_margin`."""
    mean, margin = mean_and_margin(np.array(values, float))
    return {name: float(mean), f"{name}_margin": float(margin)}


def percent(result: dict[str, Any], name: str) -> str:
    margin = result[f"{name}_margin"]
    return f"{result[name]:.1%}" + ("" if math.isnan(margin) else f" ± {100 * margin:.1f}")


def figure(result: dict[str, Any], name: str) -> str:
    """An `estimate` as text."""
    mean, margin = result[name], result[f"{name}_margin"]
    if not math.isfinite(mean):
        return "-"
    if name.endswith(("accuracy", "curve_mean")):
        return percent(result, name)
    if math.isnan(margin) and float(mean).is_integer():
        return f"{mean:,.0f}"
    decimals = max(0, 2 - math.floor(math.log10(abs(mean) or 1)))
    return " ± ".join(f"{value:,.{decimals}f}" for value in (mean, margin) if not math.isnan(value))


def as_text(rows: Sequence[Sequence[str]]) -> str:
    """The first row is the header, and the first column is aligned left."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ([first.ljust(widths[0]), *map(str.rjust, rest, widths[1:])] for first, *rest in rows)
    return "\n".join(map("  ".join, lines))
