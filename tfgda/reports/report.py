"""Turns run folders into a page and tables."""

import os
from pathlib import Path
from typing import Any

import keras

from tfgda.errors import InputError
from tfgda.reports import groups, page, study
from tfgda.reports.results import Results, typed
from tfgda_settings import records

_FILES = ("report.html", "table.md", "table.tex", "table.csv")


def _check_folder(path: Path) -> None:
    """Only an earlier report may be replaced."""
    there = [path / name for name in _FILES if (path / name).exists()]
    is_report = there and there[0].name == _FILES[0] and page.NOTE.encode() in there[0].read_bytes()
    if there and (not is_report or (path / records.EXPERIMENT).exists()):
        raise InputError(f"{there[0]} exists, and is no report's. Choose another --output_dir.")


def check_target(target: float | None) -> None:
    if target is not None and not 0 < target <= 1:
        raise InputError(f"--target={target:g} is no accuracy. Write 80% as 0.8.")


def report(
    *folders: Any,
    output_dir: str | os.PathLike[str] = "report",
    target: float | None = None,
    title: str = "Runs",
) -> Results:
    """Compares finished runs, in one HTML page and in Markdown, LaTeX and CSV: `tfgda-report`.

    ```python
    tfgda.report("runs/first", "runs/second").table
    ```

    Args:
        *folders: run folders, folders above them, or `Results`.
        output_dir: a new folder, or that of an earlier report.
        target: a test accuracy from 0 to 1, to count the rounds or steps to it. By default the
            highest whole percent that all runs reach.
        title: of the page.
    """
    roots = [Path(getattr(one, "path", one)).expanduser() for one in keras.tree.flatten(folders)]
    if not roots:
        raise InputError("Name the run folders, as in: tfgda-report runs/first runs/second")
    for root in (root for root in roots if not root.is_dir()):
        raise InputError(f"{root} is not a folder. Give a run's --output_dir, or one above it.")
    check_target(target)
    _check_folder(path := Path(output_dir).expanduser())
    sections = page.sections_of(roots, target)
    pairs = (pair for one in sections for pair in zip(one.groups, one.rows, strict=True))
    rows = [{**row, "folder": group.folders, **typed(group.settings)} | row for group, row in pairs]
    notes = [page.OTHER_ROWS] * any(groups.tested_on_other_rows(one.groups) for one in sections)
    shown: list[Any] = [one.cells for one in sections]
    runs = (run for one in sections for group in one.groups for run in group.runs)
    for folder in dict.fromkeys(run.command_folder for run in runs if "folds" in run.flags):
        if (folder / study.FILE).exists():
            shown.append(study.Study.read(folder).tables[-1])
            notes.append(f"{page.FIRST_FOLD} The table of intervals has all folds of {folder}.")
    results = Results(path, shown, notes, rows=rows, sections=sections)
    path.mkdir(parents=True, exist_ok=True)
    results._save(title, lead="")
    return results
