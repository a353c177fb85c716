"""The plot of scores by client."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from tfgda.plots.names import shortened
from tfgda.plots.saving import save

_MARKERS = "osD^vP<>X*"
#: For each client, a value and the ends of its interval. What is unknown is NaN.
Dots = Sequence[Sequence[float]]


def by_client(
    clients: Sequence[str],
    title: str,
    scores: Mapping[str, Dots],
    gains: Mapping[str, Dots],
    path: Path,
) -> None:
    """A panel of each training's `scores`, and one for each of the `gains`, around 0."""
    height = 1.7 + len(clients) * (0.1 * len(scores) if len(clients) < 12 else 0.26)
    figure = Figure(figsize=(6.5 + 4 * len(gains), height), layout="constrained")
    panels = figure.subplots(1, 1 + len(gains), sharey=True, squeeze=False)[0]
    offsets, rows = np.linspace(-0.45, 0.45, len(scores) + 2)[1:-1], np.arange(len(clients))
    labels = shortened(list(scores), 40)
    for index, own in enumerate(scores.values()):
        value, low, high = np.array(own).T
        at, colour = rows + offsets[index], f"C{index}"
        panels[0].hlines(at, low, high, colour, lw=0.8, alpha=0.6)
        panels[0].plot(
            value, at, _MARKERS[index % len(_MARKERS)], color=colour, ms=4, label=labels[index]
        )
    for axes, own in zip(panels[1:], gains.values(), strict=True):
        value, low, high = np.array(own).T
        axes.axvline(0, color="0.4", lw=1)
        axes.hlines(rows, low, high, "0.15")
        for shown, fill in ((np.isfinite(low), "0.15"), (np.isnan(low), "white")):
            axes.plot(value[shown], rows[shown], "o", color="0.15", mfc=fill, ms=5)
    for axes, name in zip(panels, [title, *gains], strict=True):
        for row in rows[::2]:
            axes.axhspan(row - 0.5, row + 0.5, color="0.95", zorder=0)
        axes.set_title(name, parse_math=False, fontsize="medium")
        axes.locator_params("x", nbins=6)
        axes.grid(axis="x", alpha=0.25)
        axes.spines[["top", "right"]].set_visible(False)
    panels[0].set_yticks(rows, shortened(clients), parse_math=False)
    panels[0].set_ylim(len(clients) - 0.5, -0.5)
    handles = panels[0].get_legend_handles_labels()
    legend = figure.legend(
        *handles, loc="outside upper center", ncols=min(len(scores), 4), frameon=False
    )
    for text in legend.get_texts():
        text.set_parse_math(False)
    figure.supxlabel(
        "Lines are 95% intervals. A dot without one rests on too few rows.", fontsize="small"
    )
    save(figure, path)
