"""A paper's table: tunes each cell on validation data, and then scores it with fresh seeds."""

import functools
import math
import shutil
from collections.abc import Mapping
from typing import Any

from tfgda import runs
from tfgda.errors import InputError, check_choice, check_count
from tfgda.reports import figures, groups
from tfgda.reports.report import check_target
from tfgda.reports.results import Results
from tfgda.runs import identities, jobs
from tfgda.searches import axes, flag_files, pivot, pruning, search
from tfgda.searches.axes import Point
from tfgda.searches.plan import Cell, Plan
from tfgda.searches.search import Tried
from tfgda_settings.values import MOST_SEEDS


def table(
    job: Any,
    *,
    across: Mapping[str, Any] | None = None,
    vary: Mapping[str, Any] | None = None,
    seeds: int = 3,
    trials: int | None = None,
    tuning_seeds: int = 1,
    metric: str | None = None,
    pruner: Any = "hopeless",
    score: str | None = None,
    spread: str = "sd",
    target: float | None = None,
    verbose: int = 1,
    **settings: Any,
) -> Results:
    """Makes a paper's table, of each algorithm or method under each condition: `tfgda-table`.

    Each cell is tuned on validation data, with the same budget, and its best setting is then run
    with fresh seeds. Only those runs see the test data. The first contender is the baseline of the
    paired differences.

    ```python
    results = tfgda.table(
        federated.federate,
        algorithm=["fedavg", "feddyn", "adabest"],
        across={"alpha": [0.03, 0.3]},
        vary={"learning_rate": [0.03, 0.1, 0.3]},
        output_dir="runs/table",
    )
    ```

    Args:
        job: `federated.federate` or `tfgda.finetune`.
        across: the conditions, which are crossed and become the columns. Each is a setting with
            its values, or a name of your own with labels and their settings, as in
            `{"split": {"skewed": {"alpha": 0.1}, "IID": {"partition": "iid"}}}`.
        vary: for each setting to tune, a list of values or a `Range`. A name such as
            "adabest.beta" is a setting of that part.
        seeds: how many fresh ones score each cell.
        trials: the budget: how many settings each cell may try. By default its whole grid, or 20
            if there is a range.
        tuning_seeds: how many each setting is tried with.
        metric: chooses the best setting. By default the `score`, on validation data.
        pruner: drops hopeless settings early: one of Optuna's, its name with any settings, or
            None. Its steps are percents of a run. "hopeless" drops a setting that, in the second
            half of its run, is below the median of two or more earlier ones, and 5% below the best.
        score: what the table shows. By default test_accuracy, or test_mae for a regression.
        spread: what ± stands for: "sd", or "interval" for half a 95% interval of the mean.
        target: the test accuracy to which rounds and bytes are counted. By default, in each
            column, the highest whole percent that all runs reach.
        verbose: 0 prints no progress.
        **settings: those of the `job`. With the same `output_dir`, the table resumes.
    """
    check_count("--seeds", seeds, 1, MOST_SEEDS)
    check_count("--tuning_seeds", tuning_seeds, 1, MOST_SEEDS)
    check_choice("--spread", spread, pivot.SPREADS)
    check_target(target)
    if score is not None and not score.startswith("test_"):
        raise InputError("--score must be of the test data, such as test_accuracy.")
    pruning.pruner_of(pruner)
    plan = Plan(job, settings, vary or {}, across or {}, trials, metric)
    plan.experiment.for_all["baselines"] = False  # they would be the same in every cell
    plan.preferred = score and score.replace("test_", "val_", 1)
    _check_budgets(plan)
    own: dict[str, Any] = {
        "trials": plan.trials,
        "metric": metric,
        "seeds": seeds,
        "tuning_seeds": tuning_seeds,
    }
    own |= {"score": score, "spread": spread, "target": target}
    own["pruner"] = str(pruner) if isinstance(pruner, str | None) else None
    first = plan.seed + (tuning_seeds if plan.axes else 0)
    tried: list[Tried] = []
    entries = []
    with (
        jobs.quietly(verbose),
        plan.experiment.claimed(plan.output_dir, plan.identity(f"table of {plan.kind.name}")),
    ):
        flag_files.of_search(plan, **own)
        for cell in plan.cells:
            if cell.axes:
                tune = functools.partial(_try, plan, cell, tuning_seeds, tried)
                search.optimize(cell.axes, tune, plan.trials, plan.seed, pruning.pruner_of(pruner))
            entries.append(_enter(plan, cell, tried, range(first, first + seeds), score))
        flag_files.of_search(plan, **own)
        results = pivot.results(plan, entries, score, spread, target)
        results._save(", ".join(plan.contenders))
        for note in runs.notes_on_size(plan.output_dir):
            print(note)
    return results


def _check_budgets(plan: Plan) -> None:
    sizes = {cell.contender: axes.size(cell.axes) for cell in plan.cells}
    if plan.trials is None and len({*sizes.values()}) > 1:
        few, many = (pick(sizes, key=sizes.__getitem__) for pick in (min, max))
        raise InputError(
            f"{many} would try {sizes[many]} settings and {few} only {sizes[few]}. For equal "
            f"budgets, give a range to --vary, or --trials={sizes[few]}. To allow it, give "
            f"--trials={sizes[many]}."
        )


def _try(
    plan: Plan, cell: Cell, seeds: int, tried: list[Tried], point: Point, trial: Any
) -> float | None:
    given, summaries = cell.at(point), []
    lengths = axes.label({name: given[name] for name in identities.LENGTHS if name in given})
    inner = f"tuning/{plan.name_of(cell, point, lengths)}"
    folders = [plan.output_dir / inner / f"seed_{plan.seed + at}" for at in range(seeds)]
    watcher = pruning.Watcher(plan, trial, folders[0])
    for at, folder in enumerate(folders):
        if not watcher.pruned:
            watch = watcher if not at else lambda *_: False
            summaries += plan.experiment.run(given | {"seed": plan.seed + at}, folder, watch)
        # No run for tuning is ever extended.
        shutil.rmtree(folder / "checkpoint", ignore_errors=True)
    tried.append(Tried.of(plan, cell, point, inner, [] if watcher.pruned else summaries))
    search.write_points(plan.output_dir / "tuning.csv", search.rows_of(plan, tried))
    return None if watcher.pruned else tried[-1].score


def _enter(
    plan: Plan, cell: Cell, tried: list[Tried], seeds: range, score: str | None
) -> pivot.Entry:
    """Runs the cell's best setting with the `seeds`."""
    own = [one for one in tried if one.cell is cell]
    best = max(own, key=lambda one: one.rank, default=None)
    point, found = best.point if best else {}, list[groups.Run]()
    for seed in seeds if best is None or best.score > -math.inf else ():
        folder = plan.output_dir / plan.name_of(cell, point) / f"seed_{seed}"
        (summary,) = plan.experiment.run(cell.at(point) | {"seed": seed}, folder)
        name = pivot.score_of(score, summary)
        value = figures.figure(figures.estimate(name, [summary[name]]), name)
        print(f"{cell.label}, fresh seed {seed}: {name} {value}", flush=True)
        found += filter(None, [groups.read_run(folder)])
    settings = cell.condition.values | axes.written(point)
    return pivot.Entry(cell, own, best, groups.Group(cell.contender, found, settings))
