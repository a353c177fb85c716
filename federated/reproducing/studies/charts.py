"""The one kind of chart that the studies share."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from tfgda.plots.curves import dress
from tfgda.plots.saving import save


def accuracies(
    lines: Mapping[str, Mapping[float, float]], ticks: Sequence[float], label: str, path: Path
) -> None:
    """Mean test accuracies against a share, on a logarithmic axis in the order of `ticks`."""
    figure = Figure(figsize=(8.5, 4.5), layout="constrained")
    axes: Any = figure.add_subplot(xscale="log", xlabel=label)
    for name, points in lines.items():
        axes.plot(list(points), list(points.values()), marker="o", linewidth=1.3, label=name)
    axes.set_xticks(ticks, [f"{tick:.0%}" for tick in ticks])
    axes.minorticks_off()
    axes.xaxis.set_inverted(ticks[0] > ticks[-1])
    dress(axes, "accuracy", "test accuracy")
    figure.legend(loc="outside right upper", frameon=False)
    save(figure, path)
