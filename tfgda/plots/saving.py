"""Writes a figure whole or not at all."""

from pathlib import Path

from matplotlib.figure import Figure

from tfgda import files


def save(figure: Figure, path: Path) -> None:
    with files.replacing(Path(path)) as partial:
        figure.savefig(partial, dpi=110)
