"""The charts of a report."""

import math
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator, PercentFormatter, ScalarFormatter

from tfgda.plots.curves import dress, mean_in_band

from .groups import Group, Run
from .tables import accuracy_metric

_MOST_POINTS = 400
_OTHERS = {
    "loss": "training loss",
    "val_accuracy": "validation accuracy",
    "val_mae": "validation error",
    "source_accuracy": "accuracy on the source task",
    "test_loss": "test loss",
}
_NORMS = {
    "theta_norm": "norm of the cloud model θ",
    "h_norm": "norm of the server's h",
    "client_drift": "client drift",
    "distance": "distance from the pretrained weights",
    "head_norm": "norm of the head",
    "gradient_norm": "norm of the gradient into the backbone",
}
#: What an axis adds up from round to round.
_COSTS = {"bytes": ("bytes_down", "bytes_up"), "seconds": ("seconds",)}
#: What only some runs log, as a total so far.
_CLOCKS = {"simulated seconds": "simulated_seconds", "ε": "epsilon"}


def _spent(run: Run, cost: str) -> dict[int, float]:
    if cost in _CLOCKS:
        return run.curve(_CLOCKS[cost])
    totals = np.cumsum(sum(run.metrics[name] for name in _COSTS[cost]))
    return dict(zip(run.metrics[run.unit].astype(int), totals, strict=True))


def _draw(axes: Any, groups: Sequence[Group], metric: str, title: str, along: str) -> None:
    corners = []
    for index, group in enumerate(groups):
        curves = [run.curve(metric) for run in group.runs]
        # Only where all seeds have a value, so that the mean is always of the same runs.
        at = sorted(set(curves[0]).intersection(*curves))
        if not (at := at[:: -math.ceil(len(at) / _MOST_POINTS) or 1][::-1]):
            continue
        x: Any = at
        if along in _COSTS | _CLOCKS:
            if not all(spent := [_spent(run, along) for run in group.runs]):
                continue
            x = np.mean([[own[one] for one in at] for own in spent], axis=0)
        values = np.array([[curve[one] for one in at] for curve in curves])
        style = {"color": f"C{index}", "marker": "." if len(at) <= 20 else None}
        mean_in_band(axes, x, values, metric, False, **style)
        corners += [(x[0], values.min()), (x[-1], values.max())]
    # The runs set the view. The wide band of a few seeds would flatten their curves.
    axes.ignore_existing_data_limits = True
    axes.update_datalim(corners)
    axes.set_xlabel(along)
    if along == "bytes":
        axes.xaxis.set(major_formatter=EngFormatter("B"), major_locator=MaxNLocator(5))
        axes.set_xlabel("bytes sent and received")
    elif along == "round":
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    elif along == "step":
        axes.set_xscale("symlog", linthresh=1, linscale=0.3)
        axes.set_xlim(left=0)
        axes.xaxis.set_major_formatter(ScalarFormatter())
    dress(axes, metric, title)


def _panels(groups: Sequence[Group], panels: Sequence[tuple[str, str, str]]) -> Figure:
    figure = Figure(figsize=(12, 3.4 * math.ceil(len(panels) / 3)), layout="constrained")
    for position, panel in enumerate(panels, 1):
        columns = max(2, min(len(panels), 3))
        _draw(figure.add_subplot(math.ceil(len(panels) / 3), columns, position), groups, *panel)
    return figure


def _present(groups: Sequence[Group], titles: Mapping[str, str]) -> list[tuple[str, str, str]]:
    found = {name for group in groups for run in group.runs for name in run.metrics}
    unit = groups[0].runs[0].unit
    return [(name, title, unit) for name, title in titles.items() if name in found]


def _spread(groups: Sequence[Group]) -> Figure | None:
    figure = Figure(figsize=(12, 0.9 + 0.45 * len(groups)), layout="constrained")
    axes = figure.add_subplot(xlabel="a client's accuracy; the clients of all seeds together")
    for index, group in enumerate(groups):
        if values := [value for run in group.runs for value in run.client_accuracies()]:
            axes.boxplot(
                values,
                whis=(0, 100),
                positions=[-index],
                widths=0.6,
                orientation="horizontal",
                patch_artist=True,
                boxprops={"facecolor": f"C{index}", "alpha": 0.6},
                medianprops={"color": "black"},
            )
    labels = [textwrap.shorten(group.label, 60, placeholder="…") for group in groups]
    axes.set_yticks(-np.arange(len(groups)), labels, parse_math=False)
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    dress(axes, "", "")
    return figure if axes.patches else None


def all_of(groups: Sequence[Group]) -> dict[str, Figure]:
    """By their headings. Each group has the colour of its position."""
    first = groups[0].runs[0]
    titles = {accuracy_metric(first): "test accuracy", "test_mae": "test error"}
    costs = [*_COSTS] if first.unit == "round" else []
    all_runs = [run for group in groups for run in group.runs]
    costs += [axis for axis, name in _CLOCKS.items() if any(run.curve(name) for run in all_runs)]
    scores = [(*p[:2], along) for p in _present(groups, titles) for along in (first.unit, *costs)]
    curves, norms = scores + _present(groups, _OTHERS), _present(groups, _NORMS)
    figures = {
        "Learning curves": _panels(groups, curves) if curves else None,
        "Norms": _panels(groups, norms) if norms else None,
        "Spread of accuracy over clients": _spread(groups),
    }
    return {heading: figure for heading, figure in figures.items() if figure}
