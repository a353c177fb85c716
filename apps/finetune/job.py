"""Runs every method with every seed, and reports them side by side."""

import dataclasses
import functools
import shutil
import statistics
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tfgda import plots, runs
from tfgda.errors import some

from .. import cli, reporting, resuming
from ..trials import Trials
from . import methods, rates
from .options import Options
from .task import Task
from .trial import Trial


def _plan(options: Options) -> list[Options]:
    """The options of each run, without the flags that would have no effect on it."""
    planned = []
    for part in options.method:
        used = methods.rate_flags(part)
        unused: Any = {n: None for n in ("learning_rate", "head_learning_rate") if n not in used}
        own = dataclasses.replace(options, method=(part,), seeds=1, **unused)
        planned += [dataclasses.replace(own, seed=options.seed + n) for n in range(options.seeds)]
    return planned


def run(options: Options) -> None:
    resuming.check_usable(options.output_dir)
    # Presets hold weights that only pretraining used, such as a mask token.
    warnings.filterwarnings("ignore", "Gradients do not exist")
    task = Task(options)
    options = rates.with_usual_rate(options, task)
    # So that the last method cannot be refused after the others have taken their time.
    for own in _plan(options)[:: options.seeds]:
        Trial(own, task)
    splits = task.splits
    print(
        f"{len(splits.class_names)} classes: {some(splits.class_names, 8)}\n"
        f"{len(splits.train.y):,} examples to train, "
        f"{len(splits.validation.y):,} to validate and {len(splits.test.y):,} to test\n"
        f"Examples of shape {task.sample.x.shape[1:]}, on the {runs.device()['device']}"
        + ("; a smaller --image_size is quicker" if task.is_slow else ""),
        flush=True,
    )
    facts = {"the number of training examples": len(splits.train.y)}
    if any(isinstance(methods.settings(part).warmup, float) for part in options.method):
        facts["the length, of which the warm-up is a share,"] = options.steps or options.epochs or 0
    options, probe = rates.settle(options, task)
    with resuming.claimed(options, facts) as command:
        if probe:
            probe.plot(command.root.path / "rates.png")
        trials = Trials(command, "method", [part.text for part in options.method])
        for own in _plan(options):
            trials.run(own.method[0].text, own, functools.partial(Trial, own, task))
        root, summaries = trials.root, trials.summaries
        results = {name: _result(own) for name, own in trials.by_name().items()}
        if trials.several:
            plots.learning_curves(trials.curves, root.path / "curves.png", "step")
            shutil.copy(root.path / runs.best_of(summaries)["folder"] / "confusion.png", root.path)
            root.write_summary({"methods": results, "runs": summaries})
    _report(results, summaries, root.path)


def _result(summaries: Sequence[dict[str, Any]]) -> dict[str, Any]:
    result = {"seconds": statistics.fmean(summary["seconds"] for summary in summaries)}
    for name in ("test_accuracy", "curve_mean", "distance"):
        result |= reporting.estimate(name, [summary[name] for summary in summaries])
    return result


def _report(results: dict[str, Any], summaries: Sequence[dict[str, Any]], path: Path) -> None:
    rows = [
        [
            name,
            *(reporting.percent(result, key) for key in ("test_accuracy", "curve_mean")),
            f"{result['distance']:.3g}",
            f"{result['seconds']:.1f}",
        ]
        for name, result in results.items()
    ]
    reporting.print_table(
        [["method", "test accuracy", "mean of curve", "distance", "seconds"], *rows]
    )
    print(f"\nResults are in {path}", flush=True)
    if (size := sum(file.stat().st_size for file in path.glob("**/checkpoint/*"))) > 1e8:
        print(f"Its checkpoints take {size / 1e6:,.0f} MB. Delete them unless you extend the run.")
    if diverged := [f"{s['method']} (seed {s['seed']})" for s in summaries if s["diverged"]]:
        raise cli.DivergedError(
            f"{', '.join(diverged)} diverged and stopped; model.keras holds the best weights "
            "before that. Lower --learning_rate."
        )
