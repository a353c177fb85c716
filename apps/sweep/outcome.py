"""The results of a sweep's points, and the report of each contender's best."""

import dataclasses
import math
from pathlib import Path
from typing import Any

from tfgda import InputError, files, runs
from tfgda.callbacks import scoring

from .. import cli, defaults, reporting
from ..experiments import settings
from .options import Sweep
from .search import Point

#: Parts of the names of metrics of which more is better.
_MERITS = ("accuracy", "auc", "precision", "recall", "f1", "iou", "r2")


@dataclasses.dataclass(frozen=True)
class Result:
    contender: str
    point: Point
    folder: str
    summaries: list[dict[str, Any]]  # of each seed
    metric: str

    @property
    def diverged(self) -> bool:
        return any(one["diverged"] or one[self.metric] is None for one in self.summaries)

    @property
    def score(self) -> float:
        """The higher the better."""
        sign = scoring.sign(self.metric, "auto")
        return -math.inf if self.diverged else sign * self.estimate(self.metric)[self.metric]

    @property
    def values(self) -> str:
        return " ".join(f"{name}={value}" for name, value in self.point.items())

    def estimate(self, name: str) -> dict[str, float]:
        return reporting.estimate(name, [summary.get(name) for summary in self.summaries])

    def shown(self, name: str) -> str:
        return "diverged" if self.diverged else reporting.figure(self.estimate(name), name)


def metric_of(asked: str | None, summary: dict[str, Any]) -> str:
    known = (*scoring.ERRORS, *_MERITS)
    choices = [n for n in summary if n.startswith("val_") and any(part in n for part in known)]
    metric = asked or ("val_mae" if "val_mae" in summary else "val_accuracy")
    if metric not in choices:
        remedy = f"Use {' or '.join(choices)}." if choices else "Leave some data to validate on."
        raise InputError(f"These runs have no {metric} to choose by. {remedy}")
    return metric


def write_points(sweep: Sweep, results: list[Result]) -> None:
    """Without test scores, so that no choice is made by them."""
    rows = [
        {
            sweep.program.contender: reporting.cell(result.contender),
            **{
                one.name: reporting.cell(result.point.get(one.name, ""))
                for one in sweep.options.vary
            },
            **result.estimate(result.metric),
            "seeds": len(result.summaries),
            "diverged": result.diverged,
            "folder": result.folder,
        }
        for result in results
    ]
    runs.write_table(sweep.output_dir / "points.csv", rows)


def write_flags(sweep: Sweep) -> None:
    """Those that repeat the sweep."""
    program, (vary, trials, metric) = sweep.program, vars(sweep.options).values()
    own = {"vary": [axis.text for axis in vary], "trials": [trials], "metric": [metric]}
    contenders = {program.contender: tuple(sweep.contenders)}
    if not vary:
        own["vary"], contenders = [f"{program.contender}={','.join(sweep.contenders)}"], {}
    lines = [
        program.name,
        *_with_defaults(sweep, {**sweep.given, **contenders}),
        *(f"--{name}={value}" for name, values in own.items() for value in values if value),
    ]
    _write_lines(sweep.output_dir / "flags.txt", lines)


def _with_defaults(sweep: Sweep, given: settings.Flags) -> list[str]:
    inherited = defaults.lines(sweep.program.inherited)
    return list(dict.fromkeys([*inherited, *settings.arguments(given)]))


def _write_lines(path: Path, lines: list[str]) -> None:
    files.write_text(path, "".join(f"{line}\n" for line in lines))


def conclude(sweep: Sweep, results: list[Result]) -> None:
    path, metric = sweep.output_dir, results[0].metric
    tried = [[one for one in results if one.contender == name] for name in sweep.contenders]
    chosen = [max(own, key=lambda one: one.score) for own in tried]
    test = "test_mae" if "test_mae" in chosen[0].summaries[0] else "test_accuracy"
    best = max(chosen, key=lambda one: one.score)
    if best.diverged:
        cli.fail(f"Every point diverged. Search lower learning rates. The runs are in {path}.")
    best_flags = _with_defaults(sweep, sweep.flags_at(best.contender, best.point))
    _write_lines(path / "best.flags", best_flags)
    summary = {
        one.contender: {"point": one.point, "folder": one.folder, "diverged": one.diverged}
        | one.estimate(metric)
        | one.estimate(test)
        for one in chosen
    }
    runs.RunFolder(path, None, resume=True).write_summary(
        {"metric": metric, "best": best.contender, "chosen": summary}
    )
    rows = [
        [one.contender, one.values, str(len(own)), one.shown(metric), one.shown(test)]
        for one, own in zip(chosen, tried, strict=True)
    ]
    reporting.print_table([[sweep.program.contender, "chosen", "points", metric, test], *rows])
    for one in chosen:
        for axis in sweep.axes_of(one.contender):
            if _at_edge(one.point[axis.name], axis.values):
                print(f"{one.contender}: the best {axis.name} is at an end. Try values beyond it.")
    firsts = (path / one.folder / one.summaries[0]["folder"] for one in results)
    if len({runs.rows_of(folder, "validation") for folder in firsts}) > 1:
        print("The points were validated on different rows, so their scores do not compare.")
    if any("epsilon" in summary for one in results for summary in one.summaries):
        print("Each private run spends its own ε, and on the same clients these add up.")
    print(f"\nResults are in {path}. Repeat the best with --flagfile={path / 'best.flags'}")


def _at_edge(value: str, values: tuple[str, ...]) -> bool:
    try:
        numbers = sorted(map(float, values))
    except ValueError:
        return False
    return len(numbers) > 2 and float(value) in {numbers[0], numbers[-1]} - {0, 1}
