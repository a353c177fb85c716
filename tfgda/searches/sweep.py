"""Searches a job's settings, and chooses by validation data."""

import functools
from collections.abc import Mapping
from typing import Any

from tfgda import runs
from tfgda.errors import InputError
from tfgda.reports import groups, page
from tfgda.reports.results import Results, typed
from tfgda.runs import file_names, jobs
from tfgda.searches import axes, flag_files, search
from tfgda.searches.axes import Point
from tfgda.searches.plan import Cell, Plan
from tfgda.searches.search import Tried


def sweep(
    job: Any,
    *,
    vary: Mapping[str, Any],
    across: Mapping[str, Any] | None = None,
    trials: int | None = None,
    metric: str | None = None,
    verbose: int = 1,
    **settings: Any,
) -> Results:
    """Searches settings for each algorithm or method, and chooses by validation: `tfgda-sweep`.

    ```python
    results = tfgda.sweep(federated.federate, vary={"learning_rate": [0.03, 0.1, 0.3]}, seeds=3)
    ```

    Args:
        job: `federated.federate` or `tfgda.finetune`.
        vary: for each setting to tune, a list of values or a `Range`. A name such as
            "adabest.beta" is a setting of that part.
        across: conditions, each of which gets a search of its own. See `table`.
        trials: how many points Optuna tries in each search. By default the whole grid, or 20 if
            there is a range.
        metric: chooses the best point. By default val_accuracy, or val_mae for a regression.
        verbose: 0 prints no progress.
        **settings: those of the `job`. With the same `output_dir`, a sweep resumes.

    Returns:
        Its `table` has every point's validation score, and its `runs` are the chosen points'.
    """
    if not vary:
        raise InputError("There is nothing to search. Give --vary, as in --vary=batch_size=16,64.")
    plan = Plan(job, settings, vary, across or {}, trials, metric, is_sweep=True)
    tried: list[Tried] = []

    def score(cell: Cell, point: Point, _: Any) -> float:
        name = plan.name_of(cell, point)
        summaries = plan.experiment.run(cell.at(point), plan.output_dir / name)
        tried.append(Tried.of(plan, cell, point, name, summaries))
        search.write_points(plan.output_dir / "points.csv", search.rows_of(plan, tried))
        flag_files.of_search(plan, trials=plan.trials, metric=metric)
        return tried[-1].score

    with (
        jobs.quietly(verbose),
        plan.experiment.claimed(plan.output_dir, plan.identity(plan.kind.name)),
    ):
        flag_files.of_search(plan, trials=plan.trials, metric=metric)
        for cell in plan.cells:
            search.optimize(cell.axes, functools.partial(score, cell), plan.trials, plan.seed)
        return _conclude(plan, tried)


def _conclude(plan: Plan, tried: list[Tried]) -> Results:
    path, metric = plan.output_dir, tried[0].metric
    by_cell = [[one for one in tried if one.cell is cell] for cell in plan.cells]
    chosen = [max(own, key=lambda one: one.rank) for own in by_cell]
    if all(one.diverged for one in chosen):
        raise InputError(
            f"Every point diverged. Search lower learning rates. The runs are in {path}."
        )
    test = next(
        (n for n in ("test_mae", "test_c_index") if n in chosen[0].summaries[0]), "test_accuracy"
    )
    notes, best, sections = list(search.warnings_of(plan, chosen)), {}, []
    for condition in plan.conditions:
        own = [one for one in chosen if one.cell.condition is condition]
        best[condition.label] = winner = max(own, key=lambda one: one.rank)
        name = (
            f"{file_names.unique(f'best {condition.label}')}.flags"
            if condition.label
            else "best.flags"
        )
        where = condition.label and f" for {condition.label}"
        flag_files.of_run(plan, name, winner.cell.at(winner.point))
        notes.append(f"Repeat the best{where} with --flagfile={path / name}")
        sections.append(page.Section.of(condition.label, [_group(plan, one) for one in own]))
        firsts = [
            path / t.folder / t.summaries[0]["folder"]
            for t in tried
            if t.cell.condition is condition
        ]
        if len({runs.rows_of(folder, "validation") for folder in firsts}) > 1:
            notes.insert(
                0, "The points were validated on different rows, so their scores do not compare."
            )
    summary = {
        one.cell.label: {
            "point": axes.written(one.point),
            "folder": one.folder,
            "diverged": one.diverged,
        }
        | one.estimate(one.metric)
        | one.estimate(test)
        for one in chosen
    }
    winners = {label: one.cell.label for label, one in best.items()}
    runs.RunFolder(path, None, resume=True).write_summary(
        {"metric": metric, "best": winners.get("", winners), "chosen": summary}
    )
    lines = [
        [
            one.cell.label,
            axes.label(one.point),
            str(len(own)),
            one.shown(one.metric),
            one.shown(test),
        ]
        for one, own in zip(chosen, by_cell, strict=True)
    ]
    shown = [[plan.kind.contender, "chosen", "points", metric, test], *lines]
    rows = [typed({n: v for n, v in row.items() if v != ""}) for row in search.rows_of(plan, tried)]
    return Results(path, [shown], notes, rows=rows, sections=sections)


def _group(plan: Plan, one: Tried) -> groups.Group:
    found = (groups.read_run(plan.output_dir / one.folder / own["folder"]) for own in one.summaries)
    settings = one.cell.condition.values | axes.written(one.point)
    return groups.Group(
        f"{one.cell.contender} {axes.label(one.point)}", [*filter(None, found)], settings
    )
