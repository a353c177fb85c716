"""What a preset's `--show` can name: a figure of each run, or its gain or ratio to the first."""

import re
from collections.abc import Callable, Sequence

import numpy as np

from tfgda.reports import figures
from tfgda.reports.groups import Run
from tfgda.reports.tables import accuracy_metric, first_at

_DERIVED: dict[str, Callable[[Run], float]] = {
    "peak_accuracy": lambda run: max(run.curve(accuracy_metric(run)).values()),
    "round_seconds": lambda run: float(np.median(run.metrics.get("seconds", np.nan))),
    "upload_mb": lambda run: run.summary["bytes_up"] / 1e6,
    "traffic": lambda run: sum(run.summary.get(name, 0) for name in ("bytes_down", "bytes_up")),
}


def _value(run: Run, name: str) -> float | None:
    """From the summary, or else the last in the metrics."""
    if name in _DERIVED:
        return _DERIVED[name](run)
    if match := re.fullmatch(r"(\w+)_to_(\d+)", name):  # as in simulated_seconds_to_80
        at = first_at(run, int(match[2]) / 100)
        return None if at is None else run.curve(match[1]).get(at)
    return run.summary.get(name, next(reversed(run.curve(name).values()), None))


def estimate(shown: str, runs: Sequence[Run], first: Sequence[Run]) -> dict[str, float]:
    """`first` holds the first contender's runs, with the same seeds."""
    name, _, relation = shown.partition(":")
    own, base = (np.array([_value(run, name) for run in some], float) for some in (runs, first))
    values = own - base if relation == "gain" else own / base if relation == "ratio" else own
    return figures.estimate(shown, values.tolist())


def text(shown: str, result: dict[str, float]) -> str:
    name = shown.partition(":")[0]
    return figures.figure({name: result[shown], f"{name}_margin": result[f"{shown}_margin"]}, name)
