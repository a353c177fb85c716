"""Plots of tables, as heat maps."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from tfgda.plots.names import shortened
from tfgda.plots.saving import save

_MOST_CLIENTS_SHOWN = 200
_MOST_CLASSES_NAMED = 30
_MOST_CLASSES_SHOWN = 1000
_MOST_ROWS_NUMBERED = 15


def _shares(axes: Axes, shares: np.ndarray, numbers: np.ndarray) -> Any:
    """Colours a square table by its `shares`, and writes the `numbers` into a small one."""
    image = axes.imshow(shares, cmap="Blues", interpolation="nearest", vmin=0, vmax=1)
    for (row, column), number in np.ndenumerate(numbers):
        if len(shares) > _MOST_ROWS_NUMBERED:
            break
        colour = "white" if shares[row, column] > 0.55 else "0.2"
        axes.text(column, row, f"{number:.0f}", color=colour, ha="center", va="center", size=8)
    return image


def confusion(
    true: np.ndarray, predicted: np.ndarray, class_names: Sequence[str], path: Path
) -> None:
    size = min(len(class_names), _MOST_CLASSES_SHOWN)
    counts = np.histogram2d(true, predicted, bins=np.arange(size + 1) - 0.5)[0]
    totals = np.bincount(true, minlength=size)[:size, None]
    figure = Figure(figsize=(7, 6), layout="constrained")
    axes = figure.add_subplot(xlabel="predicted class", ylabel="true class")
    image = _shares(axes, counts / np.maximum(totals, 1), counts)
    axes.set_title(f"{np.mean(true == predicted):.1%} right of {len(true):,} test examples")
    if size <= _MOST_CLASSES_NAMED:
        names = shortened(class_names)
        axes.set_xticks(range(size), names, parse_math=False)
        for label in axes.get_xticklabels() if max(map(len, names)) > 2 else ():
            label.set(rotation=45, ha="right", rotation_mode="anchor")
        axes.set_yticks(range(size), names, parse_math=False)
    figure.colorbar(image, label="share of the true class", format=PercentFormatter(1), shrink=0.8)
    save(figure, path)


def episodes(matrices: Mapping[str, np.ndarray], path: Path) -> None:
    """Each method's accuracy after each episode, by row, on each domain, by column."""
    columns = min(len(matrices), 4)
    lines = math.ceil(len(matrices) / columns)
    figure = Figure(figsize=(3.6 * columns + 1, 3.6 * lines), layout="constrained")
    for position, (name, matrix) in enumerate(matrices.items(), 1):
        axes = figure.add_subplot(lines, columns, position, xlabel="domain", ylabel="after episode")
        image = _shares(axes, matrix, 100 * matrix)
        ticks = np.arange(0, len(matrix), math.ceil(len(matrix) / 10))
        axes.set(title=f"{name}: diagonal {np.diag(matrix).mean():.1%}")
        axes.set(xticks=ticks, xticklabels=ticks + 1, yticks=ticks, yticklabels=ticks + 1)
    percent = PercentFormatter(1)
    figure.colorbar(image, ax=figure.axes, label="test accuracy", format=percent, shrink=1 / lines)
    save(figure, path)


def partition(
    labels: Sequence[np.ndarray],
    class_names: Sequence[str],
    path: Path,
    ids: Sequence[str] | None = None,
) -> None:
    """How many examples of each class the clients hold, given each one's class indices."""
    shown = labels[:_MOST_CLIENTS_SHOWN]
    counts = np.array([np.bincount(own, minlength=len(class_names)) for own in shown])
    named = ids is not None and len(ids) <= _MOST_CLASSES_NAMED
    if not named:
        counts = counts[np.lexsort((-counts.max(axis=1), counts.argmax(axis=1)))]
    figure = Figure(figsize=(10, 5), layout="constrained")
    sizes, classes = figure.subplots(2, sharex=True, height_ratios=(1, 4))
    sizes.bar(range(len(counts)), counts.sum(axis=1), color="0.6")
    some = "" if len(shown) == len(labels) else f"the first {len(shown)} of "
    sizes.set(ylabel="examples", title=f"What {some}{len(labels):,} training clients hold")
    sizes.spines[["top", "right"]].set_visible(False)
    image = classes.imshow(counts.T, aspect="auto", cmap="Blues", interpolation="nearest", vmin=0)
    classes.set(xlabel="clients, sorted by their largest class", ylabel="class", xticks=[])
    if ids is not None and named:
        short = shortened(ids, 20)
        classes.set_xticks(range(len(ids)), short, parse_math=False, rotation=30, ha="right")
        classes.set_xlabel("")
    if len(class_names) <= _MOST_CLASSES_NAMED:
        classes.set_yticks(range(len(class_names)), shortened(class_names), parse_math=False)
    figure.colorbar(image, ax=classes, label="examples", ticks=MaxNLocator(integer=True))
    save(figure, path)
