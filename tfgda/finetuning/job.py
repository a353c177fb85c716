"""Runs every method with every seed, and reports them side by side."""

import dataclasses
import functools
import shutil
import statistics
import time
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import keras

from tfgda import exporting, plots, runs
from tfgda.errors import some
from tfgda.finetuning import rates
from tfgda.finetuning.auto import AutoTrial
from tfgda.finetuning.clock import Clock
from tfgda.finetuning.task import Task
from tfgda.finetuning.trial import Trial
from tfgda.reports import figures
from tfgda.reports.results import Results
from tfgda.runs import identities, resuming, tracking
from tfgda.runs.jobs import Job
from tfgda.runs.trials import Trials
from tfgda.transfer import preprocessing
from tfgda_settings import Finetune, launch, recipes, training

_COLUMNS = {
    "test_accuracy": "test accuracy",
    "test_f1": "test F1",
    "test_mae": "test error",
    "curve_mean": "mean of curve",
    "distance": "distance",
}


def _plan(options: Finetune) -> list[Finetune]:
    """The options of each run, without the flags that would have no effect on it."""
    planned = []
    for part in options.method:
        used = recipes.rate_settings(part)
        unused: Any = {n: None for n in ("learning_rate", "head_learning_rate") if n not in used}
        if part.name == recipes.AUTO:
            unused |= dict.fromkeys(["monitor", *options.left_to_auto])
        if recipes.ALONE.recipe(part).freeze:
            unused["lora"] = None
        own = dataclasses.replace(options, method=(part,), seeds=1, **unused)
        planned += [dataclasses.replace(own, seed=options.seed + n) for n in range(options.seeds)]
    return planned


def _trial(options: Finetune, task: Task) -> Trial:
    return (AutoTrial if options.method[0].name == recipes.AUTO else Trial)(options, task)


def _introduce(task: Task) -> None:
    splits, targets = task.splits, task.targets
    kind = "labels" if targets.task == "multilabel" else "classes"
    named = f"{len(targets.names)} {kind}: {some(targets.names, 8)}"
    examples = (
        f"Texts of up to {splits.train.x.lengths.max()} tokens"
        if task.has_texts
        else f"Examples of shape {task.sample.x.shape[1:]}"
    )
    by_hand = all(part.name != recipes.AUTO for part in task.options.method)
    print(
        f"{named if targets.names else 'The label is a quantity'}\n"
        f"{len(splits.train.y):,} examples to train, "
        f"{len(splits.validation.y):,} to validate and {len(splits.test.y):,} to test\n"
        f"{examples}, on the {runs.device()['device']}"
        + ("; a smaller --image_size is quicker" if task.is_slow and by_hand else ""),
        flush=True,
    )


def _facts(options: Finetune, task: Task) -> dict[str, Any]:
    facts: dict[str, Any] = {"the number of training examples": len(task.splits.train.y)}
    if any(isinstance(recipes.ALONE.recipe(part).warmup, float) for part in options.method):
        facts["the length, of which the warm-up is a share,"] = options.steps or options.epochs or 0
    if options.image_column:
        facts["the listed images"] = identities.of_files(task.listed_files)
    return facts


class _Timed(NamedTuple):
    trial: Trial
    clock: Clock

    def run(self, folder: runs.RunFolder) -> None:
        self.trial.run(folder, self.clock)


def _run(options: Finetune) -> Results:
    clock = Clock(launch.began(), options.time_limit)
    resuming.check_usable(options.output_dir)
    _check(options)
    # Presets hold weights that only pretraining used, such as a mask token.
    warnings.filterwarnings("ignore", "Gradients do not exist")
    if preprocessing.is_preset(options.backbone):
        print(f"Loading {options.backbone}", flush=True)
    task = Task(options)
    options = rates.with_usual_rate(task.options, task)
    # So that the last method cannot be refused after the others have taken their time.
    for own in _plan(options)[:: options.seeds][::-1]:
        ready = [_trial(own, task)]
    _introduce(task)
    options, probe = rates.settle(options, task)

    def make(own: Finetune, done: int) -> _Timed:
        trial = ready.pop() if ready else None
        # Each has an equal share of the time that is left.
        share = clock.share(1 / (options.trials - done))
        began = time.monotonic() if done else clock.began
        return _Timed(
            trial if trial and trial.options == own else _trial(own, task),
            Clock(began, share.end - began),
        )

    with resuming.claimed(options, _facts(options, task)) as command:
        if probe:
            probe.plot(command.root.path / "rates.png")
        trials = Trials(command, "method", [part.text for part in options.method])
        for done, own in enumerate(_plan(options)):
            trials.run(own.method[0].text, own, functools.partial(make, own, done))
        root, summaries = trials.root, trials.summaries
        notes = []
        for summary in summaries if options.time_limit and not options.watch else ():
            if summary.get("stopped") and not summary["diverged"]:
                command.reopen(Path(summary["folder"]))
                notes.append(
                    f"The time limit stopped {summary['method']} at step {summary['steps']}. With "
                    f"--output_dir={root.path}, the same command goes on."
                )
        results = {name: _result(own) for name, own in trials.by_name().items()}
        if trials.several:
            plots.learning_curves(trials.curves, root.path / "curves.png", "step")
            for picture in (root.path / runs.best_of(summaries)["folder"]).glob("confusion.png"):
                shutil.copy(picture, root.path)
            root.write_summary({"methods": results, "runs": summaries})
    notes += [f"Wrote {exporting.export(root.path, kind)}" for kind in options.export]
    return _results(results, summaries, root.path, notes)


def _result(summaries: Sequence[dict[str, Any]]) -> dict[str, Any]:
    result = {"seconds": statistics.fmean(summary["seconds"] for summary in summaries)}
    for name in (name for name in _COLUMNS if any(name in summary for summary in summaries)):
        result |= figures.estimate(name, [summary.get(name) for summary in summaries])
    return result


def _results(
    results: dict[str, Any], summaries: Sequence[dict[str, Any]], path: Path, notes: list[str]
) -> Results:
    shown = [name for name in _COLUMNS if any(name in result for result in results.values())]
    rows = [
        [
            name,
            *(figures.figure(own, n) if n in own else "-" for n in shown),
            f"{own['seconds']:.1f}",
        ]
        for name, own in results.items()
    ]
    header = ["method", *map(_COLUMNS.__getitem__, shown), "seconds"]
    if fewest := min((s["test_examples"] for s in summaries if "test_examples" in s), default=0):
        notes.append(f"The time limit left room to score only {fewest:,} of the test examples.")
    failure = None
    if diverged := [f"{s['method']} (seed {s['seed']})" for s in summaries if s["diverged"]]:
        failure = (
            f"{', '.join(diverged)} diverged and stopped; model.keras holds the best weights "
            "before that. Lower --learning_rate."
        )
    return Results(path, [[header, *rows]], notes + runs.notes_on_size(path), failure=failure)


def _check(options: Finetune) -> dict[str, Any]:
    options.optimizer.build(
        keras.optimizers.Optimizer, None, **training.length_of(options.optimizer, 1)
    )
    tracking.check_installed(options.log_to)
    for kind in options.export:
        exporting.check_installed(kind)
    return {}


_JOB = Job(Finetune, _run, _check)


@_JOB.entry
def finetune(
    data: Any = None, *, callbacks: Any = None, verbose: int = 1, **settings: Any
) -> Results:
    """Fine-tunes a pretrained model on your classes, and writes a run folder: `tfgda-finetune`.

    ```python
    results = tfgda.finetune("photos", output_dir="runs/photos")
    ```

    Args:
        data: a path as for the command, a DataFrame, a `tfgda.data.Dataset`, or `(x, y)` in
            which `x` is an array or strings.
        callbacks: Keras callbacks, of which each run gets copies, or a function that takes a
            run's folder and returns its own.
        verbose: 0 prints no progress.
        **settings: the command's flags, with the same defaults. `backbone` may be a Keras model,
            which is copied, and a `method` may be a `Recipe`.
    """
    return _JOB.call({"data": data, "callbacks": callbacks, **settings}, verbose)
