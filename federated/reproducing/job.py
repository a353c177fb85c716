"""Runs a preset's cells, and sets their results beside the thesis's."""

import itertools
import textwrap
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from federated.reproducing import measures, studies, timing
from federated.reproducing import plan as planning
from federated.reproducing.plan import Cell, Given, Plan
from tfgda import plots, runs
from tfgda.errors import InputError, check_choice
from tfgda.reports import groups, page
from tfgda.reports.results import Results
from tfgda.runs import file_names, identities, jobs
from tfgda_settings import dotted, presets
from tfgda_settings.declaring import texts

Finished = Mapping[tuple[str, ...], list[groups.Run]]
_REDUCED = "This is the reduced size: compare orders and gaps with the thesis's, not the levels."


def _labels(cell: Cell) -> tuple[str, ...]:
    return tuple(case.label for case in cell.cases)


def _announce(plan: Plan, cells: Sequence[Cell], estimate: bool) -> None:
    print(f"{plan.preset.title}\n{textwrap.fill(plan.preset.claim, 100)}\n", flush=True)
    for name in dict.fromkeys(name for cell in plan.cells if cell.chosen for name in cell.lacks):
        print(f"Not run: the cells of {name}. Give --path={name}=PATH for them.", flush=True)
    if plan.size == "full" or estimate:
        print("Timing a little of each model's training", flush=True)
        all_flags = [*filter(None, [plan.source]), *(cell.settings for cell in cells)]
        seconds = timing.training_seconds(plan.experiment, all_flags)
        print(
            f"{len(cells)} cells will train for about {timing.in_words(seconds)} here, and take "
            "more to start and to score. --only and --seeds choose fewer.",
            flush=True,
        )


def _pretrained(plan: Plan) -> Given:
    if plan.source is None:
        return {}
    print("Training on the source task", flush=True)
    plan.experiment.run(plan.source, path := plan.output_dir / "source")
    return {"backbone": path / "model.keras", "source_data": plan.source["data"]}


def _folder(plan: Plan, cell: Cell) -> Path:
    return plan.output_dir / file_names.unique(" ".join(case.name for case in cell.cases))


def _finished(plan: Plan, cell: Cell) -> list[groups.Run]:
    """Also those of an earlier command with another --only, if they are as long as is asked now."""
    if not ((path := _folder(plan, cell)) / "summary.json").exists():
        return []
    found = [groups.read_run(path / summary["folder"]) for summary in runs.summaries_in(path)]
    lengths = {n: str(cell.settings[n]) for n in identities.LENGTHS if n in cell.settings}
    whole = all(run and lengths.items() <= run.flags.items() for run in found)
    return list(filter(None, found)) if whole else []


def reproduce(
    preset: str,
    *,
    size: str = "reduced",
    only: Sequence[str] | str = (),
    path: Mapping[str, Any] | None = None,
    estimate: bool = False,
    verbose: int = 1,
    **settings: Any,
) -> Results:
    """Runs a preset experiment, with the thesis's figures beside ours: `tfgda-reproduce`.

    ```python
    results = federated.reproduce("table_7_2", only=["FedAvg", "AdaBest"], seeds=1)
    ```

    Args:
        preset: its name, or the path of a file like one. The command alone lists them.
        size: "reduced" for a laptop, or "full" as in the thesis.
        only: labels, such as "CIFAR-10", to keep of their kinds.
        path: where data or a backbone is, by its label.
        estimate: whether only to say how long it would take.
        verbose: 0 prints no progress.
        **settings: those of the preset's job, which override its own.
    """
    check_choice("--size", size, presets.SIZES)
    with jobs.quietly(verbose):
        if (name := presets.spelled(str(preset))) in presets.STUDIES:
            for flag in (
                n for n, v in (("only", only), ("path", path), ("estimate", estimate)) if v
            ):
                raise InputError(
                    f"--{flag} has no effect on {name}, which is one program. Drop it."
                )
            return studies.run(name, size, settings)
        labels = [only] if isinstance(only, str) else only
        return _run(
            planning.of(presets.read(str(preset), size), size, labels, path or {}, settings),
            estimate,
        )


def _run(plan: Plan, estimate: bool) -> Results:
    cells = [cell for cell in plan.cells if cell.chosen and not cell.lacks]
    for name in plan.given:
        dotted.check_applies(plan.preset.kind, name, [cell.settings for cell in cells])
    _announce(plan, cells, estimate)
    if estimate:
        return Results(plan.output_dir, [], sections=[])
    identity = {"the preset": plan.preset.name, "--size": plan.size} | identities.of_changes(
        plan.given
    )
    with plan.experiment.claimed(plan.output_dir, identity):
        pretrained = _pretrained(plan)
        for number, cell in enumerate(cells, 1):
            print(f"{number}/{len(cells)}: {', '.join(_labels(cell))}", flush=True)
            plan.experiment.run({**cell.settings, **pretrained}, _folder(plan, cell))
        finished = {_labels(cell): _finished(plan, cell) for cell in plan.cells}
        return _conclude(plan, {labels: own for labels, own in finished.items() if own})


def _table(plan: Plan, results: Finished) -> tuple[list[list[str]], list[dict[str, Any]]]:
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


def _sections(plan: Plan, results: Finished) -> list[page.Section]:
    """One for each set of contenders. Its curves are also saved as a picture."""
    sections = []
    for labels, keys in itertools.groupby(results, lambda key: key[:-1]):
        crossed = dict(zip(plan.preset.axes, labels, strict=False))
        own = [groups.Group(key[-1], results[key], crossed) for key in keys]
        title = ", ".join(map(" ".join, crossed.items()))
        sections.append(page.Section.of(title, own))
        curves = {group.label: [runs.read_metrics(run.path) for run in group.runs] for group in own}
        unit = own[0].runs[0].unit
        path = plan.output_dir / f"{file_names.distinct([f'curves {title}'])[0]}.png"
        plots.learning_curves(curves, path, unit)
    return sections


def _conclude(plan: Plan, finished: Finished) -> Results:
    cells, rows = _table(plan, finished)
    notes = [page.NOTE, *[_REDUCED] * (plan.size == "reduced" and "thesis" in cells[0])]
    if changes := [
        f"{n}={text}" for n, v in plan.given.items() if n != "callbacks" for text in texts(v)
    ]:
        notes.append(f"Changed from the preset: {' '.join(changes)}")
    results = Results(
        plan.output_dir, [cells], notes, rows=rows, sections=_sections(plan, finished)
    )
    results._save(plan.preset.title, page.note(plan.preset.claim) + results._html())
    return results
