"""Plots of scores by client."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from tfgda.plots.names import shortened
from tfgda.plots.saving import save

_MARKERS = "osD^vP<>X*"


def by_client(
    scores: Mapping[str, Mapping[str, Mapping[str, float]]], metrics: Sequence[str], path: Path
) -> None:
    """A panel for each metric, given the scores by way of training, client and metric."""
    names = list(next(iter(scores.values())))
    size = 1.5 + 4.2 * len(metrics), 1.6 + 0.4 * len(names)
    figure = Figure(figsize=size, layout="constrained")
    offsets = np.linspace(-0.3, 0.3, len(scores) + 2)[1:-1]
    panels = figure.subplots(1, len(metrics), sharey=True, squeeze=False)[0]
    for axes, metric in zip(panels, metrics, strict=True):
        for index, (training, own) in enumerate(scores.items()):
            values = [own.get(name, {}).get(metric, math.nan) for name in names]
            marker = _MARKERS[index % len(_MARKERS)]
            axes.plot(values, np.arange(len(names)) + offsets[index], marker, ms=5, label=training)
        for row in range(0, len(names), 2):
            axes.axhspan(row - 0.5, row + 0.5, color="0.95", zorder=0)
        axes.set_title(f"test {metric if metric == 'accuracy' else metric.upper()}")
        axes.locator_params("x", nbins=6)
        axes.grid(axis="x", alpha=0.25)
        axes.spines[["top", "right"]].set_visible(False)
    panels[0].set_yticks(range(len(names)), shortened(names), parse_math=False)
    panels[0].set_ylim(len(names) - 0.5, -0.5)
    handles = panels[0].get_legend_handles_labels()
    figure.legend(*handles, loc="outside upper center", ncols=min(len(scores), 4), frameon=False)
    save(figure, path)
