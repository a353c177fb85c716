"""The order in which a cell's points are tried, and what they gave."""

import math
import statistics
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from tfgda import runs
from tfgda.reports import figures
from tfgda.searches import axes
from tfgda.searches.axes import Axis, Point
from tfgda.searches.plan import Cell, Plan

# Optuna may suggest a point again, which costs no run and so does not count as a trial.
_ASKS_PER_TRIAL = 20


def optimize(
    varied: Sequence[Axis],
    score: Callable[[Point, Any], float | None],
    trials: int | None,
    seed: int,
    pruner: Any = None,
) -> None:
    """Seeks the highest `score`, which takes a point and its Optuna trial, and is None if pruned.

    The same scores give the same points, so a replay resumes it.
    """
    import optuna  # slow to import

    optuna.logging.set_verbosity(optuna.logging.WARNING)
    sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=4 + len(varied))
    study = optuna.create_study(
        direction="maximize",
        sampler=sampler,
        pruner=pruner or optuna.pruners.NopPruner(),
        study_name="tfgda",  # which decides Hyperband's brackets
    )
    is_grid = trials is None or (axes.size(varied) <= trials and not any(a.range for a in varied))
    points, scores = axes.grid(varied) if is_grid else None, dict[str, float | None]()
    count = len(points) if points else min(trials or 0, axes.size(varied))
    for number in range(int(count) * _ASKS_PER_TRIAL):
        trial = study.ask()
        point = points[number] if points else {axis.name: axis.suggest(trial) for axis in varied}
        if (key := axes.label(point)) not in scores:
            scores[key] = score(point, trial)
        study.tell(
            trial, scores[key], optuna.trial.TrialState.PRUNED if scores[key] is None else None
        )
        if len(scores) == count:
            return


class Tried(NamedTuple):
    cell: Cell
    point: Point
    folder: str
    summaries: list[dict[str, Any]]  # of each seed; none if it was pruned
    metric: str
    score: float  # the higher the better

    @classmethod
    def of(
        cls, plan: Plan, cell: Cell, point: Point, folder: str, summaries: list[dict[str, Any]]
    ) -> "Tried":
        metric = plan.metric(summaries[0]) if summaries else ""
        score = statistics.fmean(map(plan.merit, summaries)) if summaries else -math.inf
        tried = cls(cell, point, folder, summaries, metric, score)
        print(
            f"{cell.label} {axes.label(point)}:",
            *filter(None, [metric, tried.shown(metric)]),
            flush=True,
        )
        return tried

    @property
    def rank(self) -> tuple[float, bool, float]:
        """Accuracies on a few rows often tie, and then the loss decides."""
        losses = [one.get("val_loss") or 0 for one in self.summaries]
        return self.score, bool(losses), -sum(losses)

    @property
    def diverged(self) -> bool:
        return bool(self.summaries) and self.score == -math.inf

    def estimate(self, name: str) -> dict[str, float]:
        return figures.estimate(name, [summary.get(name) for summary in self.summaries])

    def shown(self, name: str) -> str:
        if self.score == -math.inf:
            return "diverged" if self.summaries else "dropped early"
        return figures.figure(self.estimate(name), name)


def rows_of(plan: Plan, tried: Sequence[Tried]) -> list[dict[str, Any]]:
    """Without test scores, so that no choice is made by them."""
    return [
        {
            plan.kind.contender: one.cell.contender,
            **one.cell.condition.values,
            **dict.fromkeys(plan.vary, "") | axes.written(one.point),
            **(one.estimate(one.metric) if one.summaries else {}),
            "seeds": len(one.summaries),
            "diverged": one.diverged,
            "folder": one.folder,
        }
        for one in tried
    ]


def write_points(path: Path, rows: Sequence[dict[str, Any]]) -> None:
    safe = [
        {n: figures.cell(v) if isinstance(v, str) else v for n, v in row.items()} for row in rows
    ]
    runs.write_table(path, safe)


def warnings_of(plan: Plan, chosen: Sequence[Tried]) -> Iterator[str]:
    for name in plan.moved:
        yield f"{name} changes the problem, so it was crossed and not tuned."
    for axis in plan.axes:
        ends = [one.cell.label for one in chosen if axis.is_end(one.point.get(axis.name, math.nan))]
        if ends:
            yield f"The best {axis.name} is at an end for {'; '.join(ends)}. Try values beyond it."
    if any("epsilon" in summary for one in chosen for summary in one.summaries):
        yield "Each private run spends its own ε, and on the same clients these add up."
