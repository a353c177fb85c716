"""Runs every algorithm with every seed, and reports them side by side."""

import dataclasses
import gc
import itertools
import shutil
import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import federated
from federated.training import setup_of
from tfgda import plots, runs

from .. import cli, reporting
from ..trials import Trials
from .options import Options
from .task import Task
from .trial import PANELS, Trial


def _check_later_trials(options: Options, task: Task, optimizer: Any) -> None:
    """So that the last trial cannot be refused after the others have taken their time."""
    algorithms = [part.build(federated.Algorithm) for part in options.algorithm]
    for seed in range(options.seed, options.seed + options.seeds):
        sizes = [len(rows) for rows in task.deal(seed).clients]
        for algorithm in algorithms:
            algorithm.check(setup_of(optimizer, sizes, options.batch_size))


def run(options: Options) -> None:
    runs.check_unused(options.output_dir)
    task = Task(options)
    seeds = range(options.seed, options.seed + options.seeds)
    planned = [
        dataclasses.replace(options, algorithm=(part,), seed=seed, seeds=1)
        for part, seed in itertools.product(options.algorithm, seeds)
    ]
    trial = Trial(planned[0], task)
    _check_later_trials(options, task, trial.simulation.model.optimizer)
    trials = Trials(options, "algorithm", [part.text for part in options.algorithm])
    for own in planned:
        name = own.algorithm[0].text
        print(f"{name}, seed {own.seed}", flush=True)
        if trials.summaries:
            # Frees the last trial's data and programs before the next one makes its own.
            del trial
            gc.collect()
            trial = Trial(own, task)
        trials.run(name, trial)
    root, summaries = trials.root, trials.summaries
    results = {name: _result(own) for name, own in trials.by_name().items()}
    if trials.several:
        plots.learning_curves(trials.curves, PANELS, root.path / "curves.png")
        shutil.copy(root.path / summaries[0]["folder"] / "partition.png", root.path)
        root.write_summary({"algorithms": results, "runs": summaries})
    _report(results, summaries, root.path)


def _result(summaries: Sequence[dict[str, Any]]) -> dict[str, Any]:
    accuracies = [summary["test_accuracy"] for summary in summaries]
    return {
        "test_accuracy": statistics.fmean(accuracies),
        "test_accuracy_sd": statistics.stdev(accuracies) if len(accuracies) > 1 else None,
        "seconds": statistics.fmean(summary["seconds"] for summary in summaries),
        "bytes": statistics.fmean(s["bytes_down"] + s["bytes_up"] for s in summaries),
    }


def _report(results: dict[str, Any], summaries: Sequence[dict[str, Any]], path: Path) -> None:
    rows = [["algorithm", "test accuracy", "seconds", "traffic, MB"]]
    for name, result in results.items():
        accuracy, spread = f"{result['test_accuracy']:.1%}", result["test_accuracy_sd"]
        accuracy += "" if spread is None else f" ± {100 * spread:.1f}"
        rows.append([name, accuracy, f"{result['seconds']:.1f}", f"{result['bytes'] / 1e6:,.0f}"])
    reporting.print_table(rows)
    print(f"\nResults are in {path}", flush=True)
    if left_out := sum(summary["clients_left_out"] for summary in summaries):
        print(f"{left_out} client updates were not finite and were left out.", flush=True)
    if diverged := [f"{s['algorithm']} (seed {s['seed']})" for s in summaries if s["diverged"]]:
        cli.fail(
            f"{', '.join(diverged)} diverged and stopped; model.keras holds the last finite "
            "weights. Lower --learning_rate or --clipnorm."
        )
