"""The plot of a search for learning rates."""

import math
from collections.abc import Mapping
from pathlib import Path

from matplotlib.figure import Figure

from tfgda.plots.curves import dress
from tfgda.plots.saving import save


def losses_by_rate(
    losses: Mapping[str, Mapping[float, float]], chosen: Mapping[str, float], path: Path | None
) -> Figure:
    figure = Figure(figsize=(4.5 * len(losses), 3.5), layout="constrained")
    for position, (part, curve) in enumerate(losses.items(), 1):
        axes = figure.add_subplot(1, len(losses), position, xscale="log", ylabel="held-out loss")
        finite = {rate: loss for rate, loss in curve.items() if math.isfinite(loss)}
        axes.plot(list(finite), list(finite.values()), "o-")
        axes.axvline(chosen[part], color="C1", linestyle="--")
        axes.set_xlabel("learning rate")
        axes.set_xticks(list(finite), [f"{rate:.1g}" for rate in finite])
        axes.minorticks_off()
        # A rate that is far too high would flatten the rest.
        lowest, highest = min(finite.values()), max(finite.values())
        if highest > 3 * lowest > 0:
            axes.set_ylim(0.9 * lowest, 3 * lowest)
        dress(axes, "", f"{part}: {chosen[part]:.2g}")
    if path is not None:
        save(figure, path)
    return figure
