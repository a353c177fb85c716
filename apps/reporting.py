"""The names and tables with which the programs report several runs."""

import hashlib
import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tfgda.intervals import mean_and_margin


def file_names(names: Sequence[str]) -> list[str]:
    """A safe and distinct one for each of the `names`."""
    safe = [re.sub(r"[^\w.=-]+", "_", text).strip("_.").lower()[:80] for text in names]
    return [
        name if name and safe.count(name) == 1 else f"{name}_{index + 1}"
        for index, name in enumerate(safe)
    ]


def unique_name(text: str) -> str:
    """A safe file name, which another text has only by a rare chance."""
    return f"{file_names([text])[0]}_{hashlib.sha256(text.encode()).hexdigest()[:6]}"


def folder_name(names: Sequence[str], name: str, seed: int) -> Path:
    """Such as adabest_beta=0.9/seed_0, for one of the `names`."""
    return Path(file_names(names)[names.index(name)], f"seed_{seed}")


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
    if name.endswith(("accuracy", "curve_area")):
        return percent(result, name)
    decimals = max(0, 2 - math.floor(math.log10(abs(mean) or 1)))
    return " ± ".join(f"{value:,.{decimals}f}" for value in (mean, margin) if not math.isnan(value))


def print_table(rows: Sequence[Sequence[str]]) -> None:
    """The first row is the header, and the first column is aligned left."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    print()
    for first, *rest in rows:
        print(first.ljust(widths[0]), *map(str.rjust, rest, widths[1:]), sep="  ", flush=True)
