"""Writes a report's page and tables."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tfgda import InputError, files, runs

from .. import reporting
from . import groups, page, tables
from .options import Options

_TITLES = {"algorithm": "Federation", "method": "Fine-tuning"}
_FILES = ("report.html", "table.md", "table.tex", "table.csv")


def _check_folder(path: Path) -> None:
    """Only an earlier report may be replaced."""
    there = [path / name for name in _FILES if (path / name).exists()]
    if there and not (there[0].name == _FILES[0] and page.NOTE.encode() in there[0].read_bytes()):
        raise InputError(f"{there[0]} exists, and is no report's. Choose another --output_dir.")


def write_tables(
    folder: Path, all_cells: Sequence[Sequence[Sequence[str]]], rows: Sequence[Mapping[str, Any]]
) -> None:
    """The cells of one or more tables as text, and their `rows` as plain numbers."""
    files.write_text(folder / "table.md", "\n".join(map(tables.as_markdown, all_cells)))
    files.write_text(folder / "table.tex", "\n".join(map(tables.as_latex, all_cells)))
    plain = [{name: _plain(value) for name, value in row.items()} for row in rows]
    runs.write_table(folder / "table.csv", plain)


def _plain(value: Any) -> Any:
    if isinstance(value, str):
        return reporting.cell(value)
    return "" if isinstance(value, float) and math.isnan(value) else value


def run(request: tuple[Sequence[Path], Options]) -> None:
    folders, options = request
    _check_folder(options.output_dir)
    found, sections, all_rows = groups.find(folders), [], []
    for kind, title in _TITLES.items():
        if own := [one for one in found if one.kind == kind]:
            settings = groups.by_setting(own)
            target = options.target or tables.common_target(settings)
            rows = [tables.row_of(group, target) for group in settings]
            sections.append(page.Section(title, settings, tables.cells(rows)))
            all_rows += [row | {"folder": g.folders} for row, g in zip(rows, settings, strict=True)]
    text = page.render(options.title, sections)
    options.output_dir.mkdir(parents=True, exist_ok=True)
    files.write_text(options.output_dir / "report.html", text)
    write_tables(options.output_dir, [section.cells for section in sections], all_rows)
    for section in sections:
        reporting.print_table(section.cells)
        if groups.tested_on_other_rows(section.groups):
            print(page.OTHER_ROWS)
    print(f"\nOpen {options.output_dir / 'report.html'}. The tables are beside it.")
