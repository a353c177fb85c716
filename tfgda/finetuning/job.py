"""Runs every method with every seed, and reports them side by side."""

import dataclasses
import functools
import shutil
import statistics
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import keras

from tfgda import plots, runs
from tfgda.errors import some
from tfgda.finetuning import rates
from tfgda.finetuning.task import Task
from tfgda.finetuning.trial import Trial
from tfgda.reports import figures
from tfgda.reports.results import Results
from tfgda.runs import resuming, tracking
from tfgda.runs.jobs import Job
from tfgda.runs.trials import Trials
from tfgda_settings import Finetune, recipes, training


def _plan(options: Finetune) -> list[Finetune]:
    """The options of each run, without the flags that would have no effect on it."""
    planned = []
    for part in options.method:
        used = recipes.rate_settings(part)
        unused: Any = {n: None for n in ("learning_rate", "head_learning_rate") if n not in used}
        own = dataclasses.replace(options, method=(part,), seeds=1, **unused)
        planned += [dataclasses.replace(own, seed=options.seed + n) for n in range(options.seeds)]
    return planned


def _run(options: Finetune) -> Results:
    resuming.check_usable(options.output_dir)
    _check(options)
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
    if any(isinstance(recipes.ALONE.recipe(part).warmup, float) for part in options.method):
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
    return _results(results, summaries, root.path)


def _result(summaries: Sequence[dict[str, Any]]) -> dict[str, Any]:
    result = {"seconds": statistics.fmean(summary["seconds"] for summary in summaries)}
    for name in ("test_accuracy", "curve_mean", "distance"):
        result |= figures.estimate(name, [summary.get(name) for summary in summaries])
    return result


def _results(results: dict[str, Any], summaries: Sequence[dict[str, Any]], path: Path) -> Results:
    rows = [
        [
            name,
            *(figures.percent(result, key) for key in ("test_accuracy", "curve_mean")),
            f"{result['distance']:.3g}",
            f"{result['seconds']:.1f}",
        ]
        for name, result in results.items()
    ]
    header = ["method", "test accuracy", "mean of curve", "distance", "seconds"]
    notes, failure = runs.notes_on_size(path), None
    if diverged := [f"{s['method']} (seed {s['seed']})" for s in summaries if s["diverged"]]:
        failure = (
            f"{', '.join(diverged)} diverged and stopped; model.keras holds the best weights "
            "before that. Lower --learning_rate."
        )
    return Results(path, [[header, *rows]], notes, failure=failure)


def _check(options: Finetune) -> dict[str, Any]:
    options.optimizer.build(
        keras.optimizers.Optimizer, None, **training.length_of(options.optimizer, 1)
    )
    tracking.check_installed(options.log_to)
    return {}


_JOB = Job(Finetune, _run, _check)


@_JOB.entry
def finetune(
    data: Any = None, *, callbacks: Any = None, verbose: int = 1, **settings: Any
) -> Results:
    """Fine-tunes a pretrained model on your classes, and writes a run folder: `tfgda-finetune`.

    ```python
    results = tfgda.finetune("photos", method=["fast", "frozen"], output_dir="runs/photos")
    ```

    Args:
        data: a path as for the command, `(x, y)`, or a `tfgda.data.Dataset`.
        callbacks: Keras callbacks, of which each run gets copies, or a function that takes a
            run's folder and returns its own.
        verbose: 0 prints no progress.
        **settings: the command's flags, with the same defaults. `backbone` may be a Keras model,
            which is copied, and a `method` may be a `Recipe`.
    """
    return _JOB.call({"data": data, "callbacks": callbacks, **settings}, verbose)
