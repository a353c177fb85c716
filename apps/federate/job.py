"""Runs every algorithm with every seed, and reports them side by side."""

import dataclasses
import functools
import itertools
import shutil
import statistics
import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

import federated
from federated.parts import Parts
from federated.runtime import backend, host
from federated.training.trainer import setup_of
from tfgda import plots
from tfgda.errors import some

from .. import cli, reporting, resuming
from ..trials import Trials
from . import cluster, privacy, realism, sites
from .options import Options
from .task import Task, all_of
from .trial import PANELS, Trial, run_together

_MOST_AT_ONCE = 10


def _check_later_trials(task: Task, first: federated.Simulation) -> None:
    """So that the last trial cannot be refused after the others have taken their time."""
    options = task.options
    algorithms = [part.build(federated.Algorithm) for part in options.algorithm]
    parts = Parts(**realism.build(options))
    work = options.batch_size, options.local_steps, parts.conditions
    first.fit(0, options.clients_per_round, verbose=0)  # checks the cohort against the parts
    for seed in range(options.seed, options.seed + options.seeds):
        sizes = [len(rows) for rows in task.deal(seed).train.values()]
        setup = setup_of(first.model.optimizer, sizes, *work)
        for algorithm in algorithms:
            parts.check_fit(algorithm, setup, options.clients_per_round, len(sizes))
    for part, algorithm in list(zip(options.algorithm, algorithms, strict=True))[1:]:
        if algorithm.gossips:  # which also makes demands on the model
            Trial(dataclasses.replace(options, algorithm=(part,)), task, task.deal(options.seed))


def _describe(task: Task) -> None:
    """What was made of the data, for the user to check."""
    deal, labels = task.deal(task.options.seed), task.labels
    train, validation, test = (len(all_of(owned)) for owned in vars(deal).values())
    print(f"{len(deal.train):,} clients: {some(list(map(str, deal.train)), 8)}")
    print(f"{train:,} rows to train, {validation:,} to validate and {test:,} to test")
    positive = f"; {labels.positive} is positive" if labels.positive else ""
    classes = f"{len(labels.names)} classes: {some(labels.names, 8)}{positive}"
    print("The label is a quantity" if labels.regression else classes)
    for kind, title in (("number", "Numbers"), ("date", "Dates"), ("category", "Categories")):
        if names := [column.name for column in task.rows.columns if column.kind == kind]:
            print(f"{title}: {some(names, 12)}")


def _at_once(first: Trial, task: Task) -> int:
    """How many trials to train side by side. A CPU is busy with one."""
    executor, options = first.simulation.runtime, first.options
    if not executor.vectorized or not (backend.accelerator() or options.lowering == "vmap"):
        return 1
    clients = len(task.deal(options.seed).train)
    state = clients * first.simulation.process.state_bytes
    # Each holds its rows and its clients' state twice, and none of it may need to spill.
    memory = min(host.memory() // backend.cluster.neighbours(), backend.memory()) // 4
    lanes = executor.chunk_size // (options.clients_per_round or clients)
    room = min(lanes, memory // (2 * (first.data_bytes + state)), _MOST_AT_ONCE)
    return backend.cluster.of_lead(max(1, room))


def run(options: Options) -> None:
    with cluster.joined(options):
        summaries, path = _run(options)
    if backend.cluster.is_lead:
        _conclude(summaries, path)


def _run(options: Options) -> tuple[list[dict[str, Any]], Path]:
    if backend.cluster.is_lead:
        resuming.check_usable(options.output_dir)
    task = Task(options)
    options, seeds = task.options, range(options.seed, options.seed + options.seeds)
    planned = [
        dataclasses.replace(options, algorithm=(part,), seed=seed, seeds=1)
        for part, seed in itertools.product(options.algorithm, seeds)
    ]
    # Made before the folder is, so that bad input leaves none.
    ready = {0: Trial(planned[0], task, task.deal(options.seed))}
    _check_later_trials(task, ready[0].simulation)

    at_once = _at_once(ready[0], task)

    def make(index: int) -> Trial:
        own, trial = planned[index], ready.pop(0, None)
        return trial if trial and not index else Trial(own, task, task.deal(own.seed))

    with cluster.claimed(options, task.facts()) as command:
        if options.clients is None or task.rows.columns:
            _describe(task)
        trials = Trials(command, "algorithm", [part.text for part in options.algorithm])
        jobs = [(o.algorithm[0].text, o, functools.partial(make, i)) for i, o in enumerate(planned)]
        for _, of_class in itertools.groupby(jobs, lambda job: job[1].algorithm[0].class_name):
            while group := list(itertools.islice(of_class, at_once)):
                trials.run_together(group, run_together)
        root, summaries = trials.root, trials.summaries
        metric = "test_mae" if task.labels.regression else "test_accuracy"
        results = {name: _result(own, metric) for name, own in trials.by_name().items()}
        if trials.several:
            plots.learning_curves(trials.curves, PANELS, root.path / "curves.png")
            for picture in (root.path / summaries[0]["folder"]).glob("partition.png"):
                shutil.copy(picture, root.path)
            root.write_summary({"algorithms": results, "runs": summaries})
        by_site, comparisons = sites.compare(trials, task, planned)
        if by_site and backend.cluster.is_lead:
            sites.report(by_site, task, root)
    for name in sites.BASELINES:
        if baseline := [summary for summary in comparisons if summary["algorithm"] == name]:
            results[name] = _result(baseline, metric) | {"bytes": 0}
    _print(results, metric)
    return summaries + comparisons, root.path


def _result(summaries: Sequence[dict[str, Any]], metric: str) -> dict[str, Any]:
    result: dict[str, Any] = {}
    for name in (metric, metric.replace("test_", "test_tuned_")):
        if name in summaries[0]:
            scores = np.array([summary[name] for summary in summaries], float)
            result[name] = scores.mean()
            result[f"{name}_sd"] = scores.std(ddof=1) if len(scores) > 1 else None
    if "simulated_seconds" in summaries[0]:
        result["simulated_seconds"] = statistics.fmean(s["simulated_seconds"] for s in summaries)
    return result | {
        "seconds": statistics.fmean(summary["seconds"] for summary in summaries),
        "bytes": statistics.fmean(s["bytes_down"] + s["bytes_up"] for s in summaries),
    }


def _score(result: dict[str, Any], name: str) -> str:
    if name not in result:
        return "-"
    mean, spread = result[name], result[f"{name}_sd"]
    if name.endswith("mae"):
        return f"{mean:.4g}" + ("" if spread is None else f" ± {spread:.2g}")
    return f"{mean:.1%}" + ("" if spread is None else f" ± {100 * spread:.1f}")


def _print(results: dict[str, Any], metric: str) -> None:
    titles = {metric: metric.replace("_", " "), metric.replace("test_", "test_tuned_"): "tuned"}
    shown = [name for name in titles if name in next(iter(results.values()))]
    rows = [
        [name, *(_score(r, n) for n in shown), f"{r['seconds']:.1f}", f"{r['bytes'] / 1e6:,.0f}"]
        for name, r in results.items()
    ]
    header = ["algorithm", *(titles[name] for name in shown), "seconds", "traffic, MB"]
    if "simulated_seconds" in next(iter(results.values())):
        header.append("simulated seconds")
        for row, result in zip(rows, results.values(), strict=True):
            row.append(
                f"{result['simulated_seconds']:,.0f}" if "simulated_seconds" in result else "-"
            )
    reporting.print_table([header, *rows])


def _conclude(summaries: Sequence[dict[str, Any]], path: Path) -> None:
    print(f"\nResults are in {path}", flush=True)
    if "epsilon" in summaries[0]:
        print(textwrap.fill(privacy.notice(summaries), 100), flush=True)
    if clamped := sum(summary.get("clamped_values", 0) for summary in summaries):
        print(f"The secure sum clamped {clamped:,} values. Give it a larger bound.", flush=True)
    if left_out := sum(summary.get("clients_left_out", 0) for summary in summaries):
        print(f"{left_out} client updates were not finite and were left out.", flush=True)
    if diverged := [f"{s['algorithm']} (seed {s['seed']})" for s in summaries if s["diverged"]]:
        raise cli.DivergedError(
            f"{', '.join(diverged)} diverged and stopped; model.keras holds the last finite "
            "weights. Lower --learning_rate or --clipnorm."
        )
