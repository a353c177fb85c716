"""Plots of metrics, as means over seeds in a band."""

import math
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter, ScalarFormatter

from tfgda.intervals import mean_and_margin
from tfgda.plots.saving import save

Rows = Sequence[Mapping[str, Any]]

TITLES = {
    "test_accuracy": "test accuracy",
    "progressive_accuracy": "test accuracy of the best weights so far",
    "val_accuracy": "validation accuracy",
    "source_accuracy": "accuracy on the source task",
    "test_mae": "test mean absolute error",
    "val_mae": "validation mean absolute error",
    "loss": "training loss",
    "val_loss": "validation loss",
    "test_loss": "test loss",
    "client_drift": "client drift",
    "cloud_norm": "norm of the cloud model θ",
    "h_norm": "norm of the server's h",
    "distance": "distance from the pretrained weights",
    "head_norm": "norm of the head",
    "gradient_norm": "norm of the gradient into the backbone",
    "epsilon": "ε spent",
    "clip": "the clip on updates",
}
_PANELS = {
    "round": (
        *("test_accuracy", "val_accuracy", "test_mae", "val_mae", "loss"),
        *("client_drift", "cloud_norm", "h_norm", "epsilon", "clip"),
    ),
    "step": (
        *("progressive_accuracy", "val_accuracy", "val_mae", "loss", "source_accuracy"),
        *("distance", "head_norm", "gradient_norm"),
    ),
}


class Line(NamedTuple):
    position: int  # among those that are compared, which gives its colour
    name: str
    x: Any
    values: np.ndarray  # by seed and x


def learning_curves(runs: Mapping[str, Sequence[Rows]], path: Path, unit: str = "round") -> None:
    """A panel for each metric, with each name's mean over its seeds.

    Args:
        runs: for each name, the rows of metrics of each seed.
        path: the PNG file.
        unit: "round", or "step" for a logarithmic axis that shows the first steps.
    """
    present = {key for seeds in runs.values() for rows in seeds for key in _varied(rows)}
    metrics = [metric for metric in _PANELS[unit] if metric in present]
    if not present & {"test_accuracy", "val_accuracy", "test_mae", "val_mae"}:  # a user's own
        metrics = sorted(key for key in present if key.startswith(("test_", "val_")))[:4] + metrics
    columns = 4 if len(metrics) in (7, 8) else 3
    height = math.ceil(len(metrics) / columns)
    figure = Figure(figsize=(4 * columns, 3.3 * height + 0.5), layout="constrained")
    for panel, metric in enumerate(metrics, 1):
        lines = []
        for position, (name, seeds) in enumerate(runs.items()):
            curves = [{row[unit]: row[metric] for row in rows if metric in row} for rows in seeds]
            lines.append(Line(position, name, *where_all_have_values(curves)))
        draw(figure.add_subplot(height, columns, panel), lines, metric, unit)
    figure.legend(
        *figure.axes[0].get_legend_handles_labels(),
        loc="outside upper center",
        ncols=min(len(runs), 6 if max(map(len, runs)) < 16 else columns),
        frameon=False,
        title=_legend_title(max(map(len, runs.values()))),
    )
    save(figure, path)


def _varied(rows: Rows) -> list[str]:
    """FedAvg, for one, logs the norm of an h that it does not have."""
    return [name for name in rows[-1] if name != "h_norm" or any(row.get(name) for row in rows)]


def similarity(alphas: Sequence[float], accuracies: Mapping[str, np.ndarray], path: Path) -> None:
    """Each method's accuracies, by seed and α. "NAME + FN" is dashed, in the colour of NAME."""
    figure = Figure(figsize=(8.5, 4.5), layout="constrained")
    axes, order = figure.add_subplot(), np.argsort(alphas)
    heads = list(dict.fromkeys(name.removesuffix(" + FN") for name in accuracies))
    for name, values in accuracies.items():
        colour = f"C{heads.index(name.removesuffix(' + FN'))}"
        style = {"color": colour, "marker": "o", "linestyle": "-" if name in heads else "--"}
        _mean_in_band(axes, np.sort(alphas), values[:, order], "accuracy", label=name, **style)
    axes.set(xscale="log", xlabel="α: the larger, the more alike the source and the target")
    axes.set_xticks(alphas, [f"{alpha:g}" for alpha in alphas])
    dress(axes, "test_accuracy", "test accuracy on the target")
    figure.legend(loc="outside right upper", frameon=False, title=_legend_title(len(values)))
    save(figure, path)


def where_all_have_values(curves: Sequence[Mapping[int, float]]) -> tuple[list[int], np.ndarray]:
    """So that a mean over the seeds is always of the same runs."""
    x = sorted(set(curves[0]).intersection(*curves))
    return x, np.array([[curve[at] for at in x] for curve in curves])


def draw(axes: Axes, lines: Iterable[Line], metric: str, along: str) -> None:
    """One panel. `along` is "round", "step" or any other label of its axis."""
    corners = []
    for position, name, x, values in (line for line in lines if len(line.x)):
        style = {"color": f"C{position}", "marker": "." if len(x) <= 20 else None}
        style["linestyle"] = ("-", "--", ":")[position // 10 % 3]  # there are ten colours
        _mean_in_band(axes, x, values, metric, label=name, **style)
        if (finite := values[np.isfinite(values)]).size:
            corners += [(x[0], finite.min()), (x[-1], finite.max())]
    # The runs set the view. The wide band of a few seeds would flatten their curves.
    axes.ignore_existing_data_limits = True
    axes.update_datalim(corners)
    axes.set_xlabel(along)
    if along == "round":
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    elif along == "step":
        axes.set_xscale("symlog", linthresh=1, linscale=0.3)
        axes.set_xlim(left=0)
        last = max((x for x, _ in corners), default=1)
        marks = [
            mark * 10**power for power in range(9) for mark in ((1, 3) if last > 60 else (1, 2, 5))
        ]
        axes.set_xticks([0, *(mark for mark in marks if mark <= last)][:: 1 if last < 1e4 else 2])
        axes.xaxis.set_major_formatter(ScalarFormatter())
    dress(axes, metric, TITLES.get(metric, metric.replace("_", " ")))


def _mean_in_band(axes: Axes, x: Any, values: np.ndarray, metric: str, **style: Any) -> None:
    mean, margin = mean_and_margin(values)
    (line,) = axes.plot(x, mean, linewidth=1.3, **style)
    if len(values) == 2:  # their interval is 13 times as wide as they are apart, and hides all
        axes.plot(x, values.T, color=line.get_color(), alpha=0.25, linewidth=0.7)
    elif len(values) > 2:
        # The interval of a few seeds can pass what the metric, or a logarithmic axis, can show.
        floor = min(values.min() / 2 if metric.endswith("loss") else 0, values.min())
        ceiling = 1 if metric.endswith("accuracy") else None
        band = np.clip((mean - margin, mean + margin), floor, ceiling)
        axes.fill_between(x, *band, color=line.get_color(), alpha=0.15, linewidth=0)


def dress(axes: Axes, metric: str, title: str) -> None:
    axes.set_title(title)
    axes.grid(alpha=0.25)
    axes.spines[["top", "right"]].set_visible(False)
    if metric.endswith("accuracy"):
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    elif metric.endswith("loss") and axes.dataLim.y0 > 0:
        # Within one power of ten, a logarithmic axis only makes the labels hard to read.
        axes.set_yscale("log" if axes.dataLim.y1 > 10 * axes.dataLim.y0 else "linear")


def _legend_title(seeds: int) -> str | None:
    spread = "mean and 95% interval" if seeds > 2 else "mean and, faintly, each"
    return f"{spread} of {seeds} seeds" if seeds > 1 else None
