"""Runs the points of a sweep."""

import functools

from .. import file_names, identities
from ..experiments import folder
from . import outcome, search
from .options import Sweep
from .outcome import Result
from .search import Point


def _try(sweep: Sweep, results: dict[str, Result], contender: str, point: Point) -> float:
    name = file_names.unique(" ".join([contender, *map("=".join, point.items())]))
    if name not in results:
        summaries = sweep.program.run(sweep.flags_at(contender, point), sweep.output_dir / name)
        metric = outcome.metric_of(sweep.options.metric, summaries[0])
        results[name] = result = Result(contender, point, name, summaries, metric)
        print(f"{contender} {result.values}: {metric} {result.shown(metric)}", flush=True)
        outcome.write_points(sweep, list(results.values()))
        outcome.write_flags(sweep)
    return results[name].score


def _identity(sweep: Sweep) -> dict[str, str]:
    """What all points share. Files are known by their bytes."""
    fixed = {n: " ".join(texts) for n, texts in sweep.given.items() if not identities.may_change(n)}
    contender = next(iter(sweep.contenders))
    flags = {**sweep.flags_at(contender, {}), "output_dir": (str(sweep.output_dir),)}
    of_point = identities.of(sweep.program.read(flags))
    paths = {name: of_point[f"--{name}"] for name in identities.PATHS if name in sweep.given}
    return {"the program": sweep.program.name} | {f"--{n}": t for n, t in (fixed | paths).items()}


def run(sweep: Sweep) -> None:
    program, trials = sweep.program, sweep.options.trials
    for contender in sweep.contenders:
        # So that no value is refused after others have taken their time.
        axes = sweep.axes_of(contender)
        for change in [{}, *({axis.name: value} for axis in axes for value in axis.values)]:
            program.check_parts(sweep.flags_at(contender, change))
    results: dict[str, Result] = {}
    with folder.claimed(sweep.output_dir, _identity(sweep), program):
        outcome.write_flags(sweep)
        for contender, given in sweep.contenders.items():
            axes, score = (
                sweep.axes_of(contender),
                functools.partial(_try, sweep, results, contender),
            )
            if trials:
                search.optimize(axes, score, trials, seed=int(given.get("seed", "0")[0]))
            else:
                for point in search.grid(axes):
                    score(point)
        outcome.conclude(sweep, list(results.values()))
