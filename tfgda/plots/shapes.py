"""The terms of an additive model."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from tfgda.plots.curves import dress
from tfgda.plots.saving import save

_COLUMNS, _MOST_MARKS = 4, 2000


def draw(panels: Sequence[tuple[Sequence[str], np.ndarray, np.ndarray]], path: Path) -> None:
    """A panel has one or two inputs' names, their values by row, and the term's."""
    lines, columns = math.ceil(len(panels) / _COLUMNS), min(len(panels), _COLUMNS)
    figure = Figure(figsize=(3 * columns, 2.4 * lines), layout="constrained")
    reach = 1.1 * max(abs(values).max() for _, _, values in panels) or 1
    for position, (names, inputs, values) in enumerate(panels, 1):
        axes, some = figure.add_subplot(lines, columns, position), slice(_MOST_MARKS)
        axes.set_xlabel(names[0], parse_math=False)
        if names[1:]:
            x, y = inputs[some].T
            figure.colorbar(
                axes.scatter(x, y, 10, values[some], cmap="coolwarm", vmin=-reach, vmax=reach)
            )
            axes.set_ylabel(names[1], parse_math=False)
        else:
            at, first = np.unique(inputs[:, 0], return_index=True)
            axes.plot(at, values[first], "o" if len(at) <= 2 else "-")
            marks = inputs[some, 0]
            axes.plot(marks, np.full(len(marks), -0.96 * reach), "|", color="grey", alpha=0.3)
            axes.set(ylim=(-reach, reach), ylabel="contribution" * (position % columns == 1))
        dress(axes, "", "")
    save(figure, path)
