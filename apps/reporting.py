"""The names and tables with which the programs report several runs."""

import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tfgda.intervals import mean_and_margin


def folder_name(names: Sequence[str], name: str, seed: int) -> Path:
    """Such as adabest_beta=0.9/seed_0, for one of the `names`."""
    safe = [re.sub(r"[^\w.=-]+", "_", text).strip("_.").lower()[:80] for text in names]
    index = names.index(name)
    suffix = f"_{index + 1}" if safe.count(safe[index]) > 1 else ""
    return Path(safe[index] + suffix, f"seed_{seed}")


def estimate(name: str, values: Sequence[float]) -> dict[str, float]:
    """The mean as `name`, and half its 95% interval as `name_margin`."""
    mean, margin = mean_and_margin(values)
    return {name: float(mean), f"{name}_margin": float(margin)}


def percent(result: dict[str, Any], name: str) -> str:
    margin = result[f"{name}_margin"]
    return f"{result[name]:.1%}" + ("" if math.isnan(margin) else f" ± {100 * margin:.1f}")


def print_table(rows: Sequence[Sequence[str]]) -> None:
    """The first row is the header, and the first column is aligned left."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    print()
    for first, *rest in rows:
        print(first.ljust(widths[0]), *map(str.rjust, rest, widths[1:]), sep="  ", flush=True)
