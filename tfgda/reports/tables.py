"""The table of a report: its figures, and their forms as text."""

import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from tabulate import tabulate

from tfgda.reports import figures
from tfgda.reports.groups import Group, Run

Row = dict[str, Any]
_SYMBOLS = zip(
    "±αβμσθε", ("pm", "alpha", "beta", "mu", "sigma", "theta", "varepsilon"), strict=True
)
LATEX = {ord(symbol): f"$\\{name}$" for symbol, name in _SYMBOLS}
_SCORES = {
    "test_accuracy": "test accuracy",
    "test_all_clients_accuracy": "of all clients' mean",
    "test_auroc": "test AUROC",
    "test_mae": "test error",
    "test_c_index": "test C-index",
    "val_accuracy": "validation accuracy",
    "val_mae": "validation error",
    "val_c_index": "validation C-index",
}
_TITLES = _SCORES | {
    "worst_tenth_accuracy": "worst tenth of clients",
    "curve_mean": "mean of curve",
    "distance": "distance",
    "best_round": "best round",
    "traffic_mb": "traffic, MB",
    "seconds": "seconds",
    "simulated_seconds": "simulated seconds",
    "epsilon": "ε",
}


def accuracy_metric(run: Run) -> str:
    return "test_accuracy" if run.unit == "round" else "progressive_accuracy"


def common_target(groups: Sequence[Group]) -> float | None:
    """The highest whole percent that every run reached, but for those that diverged."""
    sound = [run for group in groups for run in group.runs if not run.summary.get("diverged")]
    curves = filter(None, (run.curve(accuracy_metric(run)) for run in sound))
    lowest = min((max(curve.values()) for curve in curves), default=0)
    return math.floor(100 * lowest) / 100 or None


def first_at(run: Run, target: float) -> int | None:
    # Scores are float32, in which 0.7 is a little less.
    reached = (at for at, value in run.curve(accuracy_metric(run)).items() if value > target - 1e-7)
    return next(reached, None)


def figures_of(run: Run) -> Row:
    found = dict(run.summary)
    if "monitor" in run.flags and "scored_round" in found:
        found["best_round"] = found["scored_round"]
    if "bytes_up" in found:
        found["traffic_mb"] = (
            0 if run.is_baseline else (found["bytes_up"] + found["bytes_down"]) / 1e6
        )
    if accuracies := sorted(run.client_accuracies()):
        found["worst_tenth_accuracy"] = np.mean(accuracies[: math.ceil(len(accuracies) / 10)])
    return found


def row_of(group: Group, target: float | None) -> Row:
    """Means over the seeds, each with half of its 95% interval."""
    row = {"setting": group.label, "seeds": len(group.runs)}
    row["diverged"] = sum(map(bool, group.values("diverged")))
    if "own_weights" in group.runs[0].summary:  # so a model was chosen, or solved
        row["model_kept"] = " or ".join(sorted(set(group.values("model"))))
    found = list(map(figures_of, group.runs))
    # The metrics of a user's own model have any names.
    others = [n for n in found[0] if n.startswith(("test_", "val_"))] * group.runs[0].is_of_fit
    for name in (name for name in (*_TITLES, *others) if name in found[0]):
        row |= figures.estimate(name, [own.get(name) for own in found])
    if target is not None and "test_accuracy" in row:
        reached = [at for run in group.runs if (at := first_at(run, target)) is not None]
        row |= {"target": target, "unit": group.runs[0].unit, "seeds_at_target": len(reached)}
        # The mean of only those seeds that got there would flatter the setting.
        if len(reached) == len(group.runs):
            row |= figures.estimate("to_target", reached)
    return row


def short_of_target(row: Row) -> str:
    """What stands for the mean where some seeds never got there."""
    count = row.get("seeds_at_target")
    return "" if count is None else f"{count} of {row['seeds']} seeds" if count else "not reached"


def _to_target(row: Row) -> str:
    return figures.figure(row, "to_target") if "to_target" in row else short_of_target(row)


def cells(rows: Sequence[Row]) -> list[list[str]]:
    """The header, and a line for each row."""
    columns = {"setting": [row["setting"] for row in rows]}
    columns["seeds"] = [
        str(row["seeds"]) + (f" ({row['diverged']} diverged)" if row["diverged"] else "")
        for row in rows
    ]
    if any("model_kept" in row for row in rows):
        columns["model kept"] = [row.get("model_kept", "") for row in rows]
    scores = (
        n for row in rows for n in row if n.startswith(("test_", "val_")) and f"{n}_margin" in row
    )
    own = {name: name.replace("_", " ") for name in scores if name not in _TITLES}
    for name, title in (_SCORES | own | _TITLES).items():
        if any(name in row for row in rows):
            columns[title] = [figures.figure(row, name) if name in row else "" for row in rows]
    if aimed := next((row for row in rows if "target" in row), None):
        columns[f"{aimed['unit']}s to {100 * aimed['target']:g}%"] = list(map(_to_target, rows))
    return [list(columns), *map(list, zip(*columns.values(), strict=True))]


def _typeset(lines: Sequence[Sequence[str]], form: str) -> str:
    align = ["left", *["right"] * (len(lines[0]) - 1)]
    return tabulate(lines[1:], lines[0], form, disable_numparse=True, colalign=align) + "\n"


def as_html(lines: Sequence[Sequence[str]]) -> str:
    return _typeset(lines, "html")


def escaped(text: str) -> str:
    """For Markdown."""
    return re.sub(r"([\\`*_\[\]<>|&$~])", r"\\\1", text)


def as_markdown(lines: Sequence[Sequence[str]]) -> str:
    return _typeset([list(map(escaped, line)) for line in lines], "pipe")


def as_latex(lines: Sequence[Sequence[str]]) -> str:
    text = _typeset(lines, "latex_booktabs").translate(LATEX)
    return re.sub(r"(?<= )-(?=\d)", "$-$", text)
