"""The pictures of a run folder."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

Rows = Sequence[Mapping[str, Any]]

_MOST_CLIENTS_SHOWN = 200
_MOST_CLASSES_NAMED = 30


def learning_curves(
    runs: Mapping[str, Sequence[Rows]], panels: Mapping[str, str], path: Path
) -> None:
    """A panel for each metric, with each name's mean over its seeds and a band for their range.

    Args:
        runs: for each name, the rows of metrics of each seed.
        panels: each metric's title. Those that no run has are left out.
        path: the PNG file.
    """
    present = {key for seeds in runs.values() for rows in seeds for key in rows[-1]}
    panels = {metric: title for metric, title in panels.items() if metric in present}
    figure = Figure(figsize=(12, 3.3 * math.ceil(len(panels) / 3) + 0.5), layout="constrained")
    for position, (metric, title) in enumerate(panels.items(), 1):
        axes = figure.add_subplot(math.ceil(len(panels) / 3), 3, position)
        for name, seeds in runs.items():
            curves = [
                {row["round"]: row[metric] for row in rows if metric in row} for rows in seeds
            ]
            # Only rounds that all seeds reached, so that the mean is always of the same runs.
            rounds = sorted(set(curves[0]).intersection(*curves))
            values = np.array([[curve[round_] for round_ in rounds] for curve in curves])
            marker = "." if len(rounds) <= 20 else None
            (line,) = axes.plot(
                rounds, values.mean(axis=0), label=name, marker=marker, linewidth=1.3
            )
            if len(seeds) > 1:
                band = values.min(axis=0), values.max(axis=0)
                axes.fill_between(rounds, *band, color=line.get_color(), alpha=0.15, linewidth=0)
        axes.set(title=title, xlabel="round")
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
        axes.grid(alpha=0.25)
        axes.spines[["top", "right"]].set_visible(False)
        if metric.endswith("accuracy"):
            axes.yaxis.set_major_formatter(PercentFormatter(1))
        elif metric.endswith("loss") and axes.dataLim.y0 > 0:
            axes.set_yscale("log")
    seeds_count = max(map(len, runs.values()))
    figure.legend(
        *figure.axes[0].get_legend_handles_labels(),
        loc="outside upper center",
        ncols=min(len(runs), 6 if max(map(len, runs)) < 16 else 3),
        frameon=False,
        title=f"mean and range of {seeds_count} seeds" if seeds_count > 1 else None,
    )
    figure.savefig(path, dpi=110)


def partition(labels: Sequence[np.ndarray], class_names: Sequence[str], path: Path) -> None:
    """How many examples of each class the clients hold, given each one's class indices."""
    shown = labels[:_MOST_CLIENTS_SHOWN]
    counts = np.array([np.bincount(own, minlength=len(class_names)) for own in shown])
    counts = counts[np.lexsort((-counts.max(axis=1), counts.argmax(axis=1)))]
    figure = Figure(figsize=(10, 5), layout="constrained")
    sizes, classes = figure.subplots(2, sharex=True, height_ratios=(1, 4))
    sizes.bar(range(len(counts)), counts.sum(axis=1), color="0.6")
    some = "" if len(shown) == len(labels) else f"the first {len(shown)} of "
    sizes.set(ylabel="examples", title=f"What {some}{len(labels):,} training clients hold")
    sizes.spines[["top", "right"]].set_visible(False)
    image = classes.imshow(counts.T, aspect="auto", cmap="Blues", interpolation="nearest", vmin=0)
    classes.set(xlabel="clients, sorted by their largest class", ylabel="class", xticks=[])
    if len(class_names) <= _MOST_CLASSES_NAMED:
        classes.set_yticks(range(len(class_names)), [n[:24] for n in class_names], parse_math=False)
    figure.colorbar(image, ax=classes, label="examples", ticks=MaxNLocator(integer=True))
    figure.savefig(path, dpi=110)
