"""Runs a preset's cells, and sets their results beside the thesis's."""

import itertools
import textwrap
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tfgda import files, plots, runs

from .. import file_names, identities, reporting
from ..experiments import folder, settings
from ..experiments.program import summaries_in
from ..experiments.settings import Flags
from ..report import groups, page, tables
from ..report.job import write_tables
from . import measures, presets, studies, timing
from .options import Cell, Plan
from .studies import job as study_job

Results = Mapping[tuple[str, ...], list[groups.Run]]
_REDUCED = "This is the reduced size: compare orders and gaps with the thesis's, not the levels."


def _labels(cell: Cell) -> tuple[str, ...]:
    return tuple(case.label for case in cell.cases)


def _identity(plan: Plan) -> dict[str, str]:
    changes = {f"--{n}": " ".join(v) for n, v in plan.given.items() if not identities.may_change(n)}
    return {"the preset": plan.preset.name, "--size": plan.options.size, **changes}


def _announce(plan: Plan, cells: Sequence[Cell]) -> None:
    print(f"{plan.preset.title}\n{textwrap.fill(plan.preset.claim, 100)}\n", flush=True)
    for name in dict.fromkeys(name for cell in plan.cells if cell.chosen for name in cell.lacks):
        print(f"Not run: the cells of {name}. Give --path={name}=PATH for them.", flush=True)
    if plan.options.size == "full" or plan.options.estimate:
        print("Timing a little of each model's training", flush=True)
        all_flags = [*filter(None, [plan.source]), *(cell.flags for cell in cells)]
        seconds = timing.training_seconds(plan.program, all_flags)
        print(
            f"{len(cells)} cells will train for about {timing.in_words(seconds)} here, and take "
            "more to start and to score. --only and --seeds choose fewer.",
            flush=True,
        )


def _pretrained(plan: Plan) -> Flags:
    if plan.source is None:
        return {}
    print("Training on the source task", flush=True)
    plan.program.run(plan.source, path := plan.output_dir / "source")
    return {"backbone": (str(path / "model.keras"),), "source_data": plan.source["data"]}


def _folder(plan: Plan, cell: Cell) -> Path:
    return plan.output_dir / file_names.unique(" ".join(case.name for case in cell.cases))


def _finished(plan: Plan, cell: Cell) -> list[groups.Run]:
    """Also those of an earlier command with another --only, if they are as long as is asked now."""
    if not ((path := _folder(plan, cell)) / "summary.json").exists():
        return []
    found = [groups.read_run(path / summary["folder"]) for summary in summaries_in(path)]
    lengths = {n: cell.flags[n][-1] for n in identities.LENGTHS if n in cell.flags}
    whole = all(run and lengths.items() <= run.flags.items() for run in found)
    return list(filter(None, found)) if whole else []


def run(plan: Plan | studies.Request) -> None:
    if isinstance(plan, studies.Request):
        study_job.run(plan)
        return
    cells = [cell for cell in plan.cells if cell.chosen and not cell.lacks]
    for name in plan.given:
        settings.check_applies(name, [cell.flags for cell in cells])
    _announce(plan, cells)
    if plan.options.estimate:
        return
    with folder.claimed(plan.output_dir, _identity(plan), plan.program):
        pretrained = _pretrained(plan)
        for number, cell in enumerate(cells, 1):
            print(f"{number}/{len(cells)}: {', '.join(_labels(cell))}", flush=True)
            plan.program.run({**cell.flags, **pretrained}, _folder(plan, cell))
        results = {_labels(cell): _finished(plan, cell) for cell in plan.cells}
        _conclude(plan, {labels: own for labels, own in results.items() if own})


def _table(plan: Plan, results: Results) -> tuple[list[list[str]], list[dict[str, Any]]]:
    """As cells of text, and as rows of numbers."""
    preset, lines, rows = plan.preset, [], []
    for cell in (cell for cell in plan.cells if cell.chosen or _labels(cell) in results):
        labels = _labels(cell)
        own, first = (
            results.get(labels),
            results.get((*labels[:-1], [*preset.axes.values()][-1][0].label)),
        )
        row: dict[str, Any] = dict(zip(preset.axes, labels, strict=True))
        row["seeds"] = len(own or ())
        row["diverged"] = sum(run.summary["diverged"] for run in own or ())
        line = [
            *labels,
            str(row["seeds"]) + f" ({row['diverged']} diverged)" * bool(row["diverged"]),
        ]
        for shown in preset.shown:
            if ran := own and (first or ":" not in shown):
                row |= measures.estimate(shown, own, first or own)
            row[f"{shown}_thesis"] = presets.in_thesis(preset, cell.cases, shown)
            line += [measures.text(shown, row) if ran else "not run", row[f"{shown}_thesis"]]
        lines.append(line)
        rows.append(row)
    titles = (shown.replace("_", " ").replace(":", ", ") for shown in preset.shown)
    header = [*preset.axes, "seeds", *(text for title in titles for text in (title, "thesis"))]
    columns = [column for column in zip(header, *lines, strict=True) if any(column[1:])]
    return list(map(list, zip(*columns, strict=True))), rows


def _sections(plan: Plan, results: Results) -> list[page.Section]:
    """One for each set of contenders. Its curves are also saved as a picture."""
    sections = []
    for labels, keys in itertools.groupby(results, lambda key: key[:-1]):
        own = [groups.Group(key[-1], results[key]) for key in keys]
        target = tables.common_target(own)
        cells = tables.cells([tables.row_of(group, target) for group in own])
        title = ", ".join(
            f"{axis} {label}" for axis, label in zip(plan.preset.axes, labels, strict=False)
        )
        sections.append(page.Section(title, own, cells))
        curves = {group.label: [runs.read_metrics(run.path) for run in group.runs] for group in own}
        unit = own[0].runs[0].unit
        path = plan.output_dir / f"{file_names.distinct([f'curves {title}'])[0]}.png"
        plots.learning_curves(curves, path, unit)
    return sections


def _conclude(plan: Plan, results: Results) -> None:
    (cells, rows), path = _table(plan, results), plan.output_dir
    notes = [_REDUCED] if plan.options.size == "reduced" and "thesis" in cells[0] else []
    if plan.given:
        changes = (f"--{name}={text}" for name, texts in plan.given.items() for text in texts)
        notes.append(f"Changed from the preset: {' '.join(changes)}")
    lead = "".join([page.note(plan.preset.claim), page.table(cells), *map(page.note, notes)])
    files.write_text(
        path / "report.html", page.render(plan.preset.title, _sections(plan, results), lead)
    )
    write_tables(path, [cells], rows)
    reporting.print_table(cells)
    print("", page.NOTE, *notes, f"Results are in {path}. Open report.html there.", sep="\n")
