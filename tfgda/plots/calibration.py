"""The calibration curve."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure

from tfgda.plots.names import shortened
from tfgda.plots.saving import save


class Curve(NamedTuple):
    """Means in bins of the prediction."""

    predicted: np.ndarray
    observed: np.ndarray
    margins: np.ndarray  # of the observed


def calibration_curves(curves: Mapping[str, Curve], subject: str, path: Path) -> None:
    """A panel for each name. The `subject` is what is predicted."""
    figure = Figure(figsize=(0.6 + 3.4 * len(curves), 3.8), layout="constrained")
    panels = figure.subplots(1, len(curves), sharex=True, sharey=True, squeeze=False)[0]
    for axes, name, curve in zip(panels, shortened(list(curves)), curves.values(), strict=True):
        axes.errorbar(*curve, fmt="o-", ms=4, lw=1.2, elinewidth=0.7)
        axes.set_title(name, parse_math=False)
        axes.set_xlabel(f"predicted {subject}")
        axes.grid(alpha=0.25)
        axes.spines[["top", "right"]].set_visible(False)
    limits = [*panels[0].get_xlim(), *panels[0].get_ylim()]
    limits = (
        [min(limits), max(limits)]
        if subject == "value"
        else [-0.02 * min(max(limits), 1), min(max(limits), 1.02)]
    )
    for axes in panels:
        axes.plot(limits, limits, color="0.6", lw=1, ls="--", zorder=0)
    panels[0].set(xlim=limits, ylim=limits, ylabel=f"observed {subject}")
    figure.suptitle("Calibration on the test rows, with 95% intervals", fontsize="medium")
    save(figure, path)
