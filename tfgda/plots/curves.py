"""Plots of metrics, as means over seeds in a band."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter, ScalarFormatter

from tfgda.intervals import mean_and_margin
from tfgda.plots.saving import save

Rows = Sequence[Mapping[str, Any]]


def learning_curves(
    runs: Mapping[str, Sequence[Rows]], panels: Mapping[str, str], path: Path, unit: str = "round"
) -> None:
    """A panel for each metric, with each name's mean over its seeds.

    Args:
        runs: for each name, the rows of metrics of each seed.
        panels: each metric's title. Those that no run has are left out.
        path: the PNG file.
        unit: "round", with a band for the seeds' range; or "step", with a 95% band, on a
            logarithmic axis that shows the first steps.
    """
    present = {key for seeds in runs.values() for rows in seeds for key in rows[-1]}
    panels = {metric: title for metric, title in panels.items() if metric in present}
    columns = 4 if len(panels) in (7, 8) else 3
    lines, by_round = math.ceil(len(panels) / columns), unit == "round"
    figure = Figure(figsize=(4 * columns, 3.3 * lines + 0.5), layout="constrained")
    for position, (metric, title) in enumerate(panels.items(), 1):
        axes = figure.add_subplot(lines, columns, position, xlabel=unit)
        for index, (name, seeds) in enumerate(runs.items()):
            curves = [{row[unit]: row[metric] for row in rows if metric in row} for rows in seeds]
            # Only where all seeds have a value, so that the mean is always of the same runs.
            if not (x := sorted(set(curves[0]).intersection(*curves))):
                continue
            values = np.array([[curve[at] for at in x] for curve in curves])
            style = {"color": f"C{index}", "marker": "." if len(x) <= 20 else None}
            mean_in_band(axes, x, values, metric, by_round, label=name, **style)
        if by_round:
            axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
        else:
            axes.set_xscale("symlog", linthresh=1, linscale=0.3)
            axes.set_xlim(left=0)
            axes.xaxis.set_major_formatter(ScalarFormatter())
        dress(axes, metric, title)
    figure.legend(
        *figure.axes[0].get_legend_handles_labels(),
        loc="outside upper center",
        ncols=min(len(runs), 6 if max(map(len, runs)) < 16 else columns),
        frameon=False,
        title=_legend_title(max(map(len, runs.values())), by_round),
    )
    save(figure, path)


def similarity(alphas: Sequence[float], accuracies: Mapping[str, np.ndarray], path: Path) -> None:
    """Each method's accuracies, by seed and α. "NAME + FN" is dashed, in the colour of NAME."""
    figure = Figure(figsize=(8.5, 4.5), layout="constrained")
    axes, order = figure.add_subplot(), np.argsort(alphas)
    heads = list(dict.fromkeys(name.removesuffix(" + FN") for name in accuracies))
    for name, values in accuracies.items():
        colour = f"C{heads.index(name.removesuffix(' + FN'))}"
        style = {"color": colour, "marker": "o", "linestyle": "-" if name in heads else "--"}
        mean_in_band(
            axes, np.sort(alphas), values[:, order], "accuracy", False, label=name, **style
        )
    axes.set(xscale="log", xlabel="α: the larger, the more alike the source and the target")
    axes.set_xticks(alphas, [f"{alpha:g}" for alpha in alphas])
    dress(axes, "test_accuracy", "test accuracy on the target")
    figure.legend(loc="outside right upper", frameon=False, title=_legend_title(len(values), False))
    save(figure, path)


def mean_in_band(
    axes: Axes, x: Any, values: np.ndarray, metric: str, extremes: bool, **style: Any
) -> None:
    mean, margin = mean_and_margin(values)
    (line,) = axes.plot(x, mean, linewidth=1.3, **style)
    if len(values) > 1:
        band = (values.min(0), values.max(0)) if extremes else (mean - margin, mean + margin)
        # The interval of a few seeds can pass what the metric, or a logarithmic axis, can show.
        floor = values.min() / 2 if metric.endswith("loss") else 0
        band = np.clip(band, min(floor, values.min()), 1 if metric.endswith("accuracy") else None)
        axes.fill_between(x, *band, color=line.get_color(), alpha=0.15, linewidth=0)


def dress(axes: Axes, metric: str, title: str) -> None:
    axes.set_title(title)
    axes.grid(alpha=0.25)
    axes.spines[["top", "right"]].set_visible(False)
    if metric.endswith("accuracy"):
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    elif metric.endswith("loss") and axes.dataLim.y0 > 0:
        axes.set_yscale("log")


def _legend_title(seeds: int, extremes: bool) -> str | None:
    band = "range" if extremes else "95% interval"
    return f"mean and {band} of {seeds} seeds" if seeds > 1 else None
