"""The charts of a report."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator, PercentFormatter

from tfgda.errors import InputError
from tfgda.plots.curves import Line, draw, dress, where_all_have_values
from tfgda.plots.names import shortened
from tfgda.reports.groups import Group, Run
from tfgda.reports.tables import accuracy_metric

_MOST_POINTS, _MOST_DRAWN = 400, 10
_FALLBACKS = ("val_accuracy", "val_mae", "test_loss", "val_loss", "loss", "cloud_norm")
_OTHERS = ("loss", "val_accuracy", "val_mae", "source_accuracy", "val_loss", "test_loss")
_NORMS = ("cloud_norm", "h_norm", "client_drift", "distance", "head_norm", "gradient_norm")
#: What an axis adds up from round to round.
_COSTS = ("bytes", "seconds")
#: What only some runs log, as a total so far.
_CLOCKS = {"simulated seconds": "simulated_seconds", "ε": "epsilon"}


def _spent(run: Run, cost: str) -> dict[int, float]:
    if cost in _CLOCKS:
        return run.curve(_CLOCKS[cost])
    if cost == "bytes":
        return run.bytes_by_round()
    totals = np.cumsum(run.metrics[cost])
    return dict(zip(run.metrics[run.unit].astype(int), totals, strict=True))


def _draw(axes: Any, groups: Sequence[Group], metric: str, along: str) -> None:
    lines = []
    for position, group in enumerate(groups):
        at, values = where_all_have_values([run.curve(metric) for run in group.runs])
        kept = slice(None, None, -math.ceil(len(at) / _MOST_POINTS) or 1)  # the last stays
        x: Any = at[kept][::-1]
        if along in (*_COSTS, *_CLOCKS):
            if not all(spent := [_spent(run, along) for run in group.runs]):
                continue
            x = np.mean([[own[one] for one in x] for own in spent], axis=0)
        lines.append(Line(position, group.label, x, values[:, kept][:, ::-1]))
    draw(axes, lines, metric, along)
    if along == "bytes":
        axes.xaxis.set(major_formatter=EngFormatter("B"), major_locator=MaxNLocator(5))
        axes.set_xlabel("bytes sent and received")


def _panels(groups: Sequence[Group], panels: Sequence[tuple[str, str]]) -> Figure:
    figure = Figure(figsize=(12, 3.4 * math.ceil(len(panels) / 3)), layout="constrained")
    for position, panel in enumerate(panels, 1):
        columns = max(2, min(len(panels), 3))
        _draw(figure.add_subplot(math.ceil(len(panels) / 3), columns, position), groups, *panel)
    return figure


def _present(groups: Sequence[Group], metrics: Sequence[str]) -> list[tuple[str, str]]:
    found = {name for group in groups for run in group.runs for name in run.metrics}
    unit = groups[0].runs[0].unit
    return [(name, unit) for name in metrics if name in found]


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
    labels = shortened([group.label for group in groups], 60)
    axes.set_yticks(-np.arange(len(groups)), labels, parse_math=False)
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    dress(axes, "", "")
    return figure if axes.patches else None


def leading(groups: Sequence[Group]) -> Sequence[Group]:
    """As many as a chart has colours for: the best by validation."""

    def score(group: Group) -> float:
        accuracy, error = (
            np.mean([v or 0 for v in group.values(n)]) for n in ("val_accuracy", "val_mae")
        )
        return float(accuracy or -error)

    return sorted(groups, key=score, reverse=True)[:_MOST_DRAWN] if groups[_MOST_DRAWN:] else groups


def overview(panels: Sequence[tuple[str, Sequence[Group]]], metric: str | None) -> Figure:
    """One metric, with a panel for each title's groups."""
    columns, rows = min(len(panels), 3), math.ceil(len(panels) / 3)
    figure = Figure(figsize=(max(7, 4.5 * columns), 3.8 * rows), layout="constrained")
    for position, (title, groups) in enumerate(panels, 1):
        axes, groups = figure.add_subplot(rows, columns, position), leading(groups)
        wanted = (
            [metric] if metric else (accuracy_metric(groups[0].runs[0]), "test_mae", *_FALLBACKS)
        )
        if not (found := _present(groups, wanted)):
            raise InputError(f"These runs have no {metric}. See the columns of their curves.")
        _draw(axes, groups, *found[0])
        if len(panels) > 1:
            axes.set_ylabel(axes.get_title())
            axes.set_title(title, parse_math=False)
        handles, labels = axes.get_legend_handles_labels()
        legend = axes.legend(handles, shortened(labels, 50), frameon=False, fontsize="small")
        for text in legend.get_texts():
            text.set_parse_math(False)
    return figure


def all_of(groups: Sequence[Group]) -> dict[str, Figure]:
    """By their headings. Each group has the colour of its position."""
    first = groups[0].runs[0]
    headlines = _present(groups, (accuracy_metric(first), "test_mae"))
    costs = [*_COSTS] if first.unit == "round" else []
    all_runs = [run for group in groups for run in group.runs]
    costs += [axis for axis, name in _CLOCKS.items() if any(run.curve(name) for run in all_runs)]
    scores = [(metric, along) for metric, _ in headlines for along in (first.unit, *costs)]
    curves, norms = scores + _present(groups, _OTHERS), _present(groups, _NORMS)
    figures = {
        "Learning curves": _panels(groups, curves) if curves else None,
        "Norms": _panels(groups, norms) if norms else None,
        "Spread of accuracy over clients": _spread(groups),
    }
    return {heading: figure for heading, figure in figures.items() if figure}
