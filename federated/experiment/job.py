"""Runs every algorithm with every seed, and reports them side by side."""

import dataclasses
import functools
import itertools
import shutil
import statistics
from collections.abc import Sequence
from typing import Any

import keras

from federated.algorithms.base import Algorithm, gossips
from federated.configured import overrides
from federated.experiment import client_report, cluster, comparisons, printing, realism, studying
from federated.experiment.comparisons import Done
from federated.experiment.setup import Setup
from federated.experiment.table_trials import trial_of
from federated.experiment.task import Task
from federated.experiment.trial import Trial, run_together
from federated.run import Run
from federated.runtime import backend
from federated.simulation import Simulation
from tfgda import host, plots
from tfgda.reports import figures
from tfgda.reports.results import Results
from tfgda.reports.study import PICTURES, Study
from tfgda.runs import resuming, tracking
from tfgda.runs.jobs import Job
from tfgda.runs.trials import Trials
from tfgda_settings import Federate, training

_MOST_AT_ONCE = 10


def _check_later_trials(task: Task, first: Simulation) -> None:
    """So that the last trial cannot be refused after the others have taken their time."""
    options = task.options
    algorithms = [part.build(Algorithm) for part in options.algorithm]
    work: dict[str, Any] = {"batch_size": options.batch_size, "local_steps": options.local_steps}
    work |= realism.build(options)
    runs = [Run(algorithm, **work) for algorithm in algorithms]
    first.fit(0, options.clients_per_round, verbose=0)  # checks the cohort against the parts
    for seed in range(options.seed, options.seed + options.seeds):
        sizes = [len(rows) for rows in task.deal(seed).train.values()]
        for one in runs:
            one.setup(first.model, sizes)
            one.check_cohort(options.clients_per_round or len(sizes), len(sizes))
    for part, algorithm in list(zip(options.algorithm, algorithms, strict=True))[1:]:
        # These also make demands on the model.
        if overrides(algorithm, "gradient", "train") or gossips(algorithm):
            Trial(
                Setup(
                    dataclasses.replace(options, algorithm=(part,)), task, task.deal(options.seed)
                )
            )


def _at_once(first: Trial, task: Task) -> int:
    """How many trials to train side by side. A CPU is busy with one."""
    simulation, options = first.simulation, first.options
    if simulation.lowering != "vmap" or not (backend.accelerator() or options.lowering == "vmap"):
        return 1
    clients = len(task.deal(options.seed).train)
    state = clients * simulation.process.state_bytes
    # Each holds its rows and its clients' state twice, and none of it may need to spill.
    memory = min(host.memory() // backend.cluster.neighbours(), backend.memory()) // 4
    lanes = simulation.chunk_size // (options.clients_per_round or clients)
    room = min(lanes, memory // (2 * (first.setup.x.nbytes + state)), _MOST_AT_ONCE)
    return backend.cluster.of_lead(max(1, room))


def _check(options: Federate) -> dict[str, Any]:
    shared = {}
    for part in options.algorithm:
        run = Run(part.build(Algorithm), **realism.build(options))
        if run.algorithm.personalizes:  # its rivals need the same test rows
            shared["personal_models"] = True
        if options.clients_per_round:
            run.check_cohort(options.clients_per_round, None)
    if options.optimizer:
        length = training.length_of(options.optimizer, 1)
        options.optimizer.build(keras.optimizers.Optimizer, None, **length)
    tracking.check_installed(options.log_to)
    return shared


def _run(options: Federate) -> Results:
    with cluster.joined(options):
        results = _train(options)
    return results if backend.cluster.is_lead else Results(options.output_dir, [], sections=[])


def _train(options: Federate) -> Results:
    if backend.cluster.is_lead:
        resuming.check_usable(options.output_dir)
    tracking.check_installed(options.log_to)
    task = Task(options)
    options, seeds = task.options, range(options.seed, options.seed + options.seeds)
    planned = [
        dataclasses.replace(options, algorithm=(part,), seed=seed, seeds=1)
        for part, seed in itertools.product(options.algorithm, seeds)
    ]
    # Made before the folder is, so that bad input leaves none.
    ready, at_once = {0: trial_of(Setup(planned[0], task, task.deal(options.seed)))}, 1
    is_studied = studying.applies(task)
    first = ready[0].setup if is_studied else None
    if isinstance(ready[0], Trial):
        _check_later_trials(task, ready[0].simulation)
        at_once = _at_once(ready[0], task)

    def make(index: int) -> Any:
        own, trial = planned[index], ready.pop(0, None)
        return trial if trial and not index else trial_of(Setup(own, task, task.deal(own.seed)))

    metric, study = f"test_{task.labels.metric}", Study([], [], [])
    with cluster.claimed(options, task.facts()) as command:
        if options.clients is None or task.rows.columns:
            printing.data(task)
        if is_studied:
            command.require(client_report.PREDICTIONS)
        trials = Trials(command, "algorithm", [part.text for part in options.algorithm])
        jobs = [(o.algorithm[0].text, o, functools.partial(make, i)) for i, o in enumerate(planned)]
        for _, of_class in itertools.groupby(jobs, lambda job: job[1].algorithm[0].class_name):
            while group := list(itertools.islice(of_class, at_once)):
                trials.run_together(group, run_together) if group[1:] else trials.run(*group[0])
        root, summaries = trials.root, trials.summaries
        results = {name: _result(own, metric) for name, own in trials.by_name().items()}
        if trials.several:
            plots.learning_curves(trials.curves, root.path / "curves.png")
            for picture in (root.path / summaries[0]["folder"]).glob("partition.png"):
                shutil.copy(picture, root.path)
            root.write_summary({"algorithms": results, "runs": summaries})
        done = [Done(s["algorithm"], s["seed"], 0, root.path / s["folder"], s) for s in summaries]
        done += comparisons.compare(trials, task, planned)
        if first and backend.cluster.is_lead:
            study = studying.study(task, first, done, root)
    summaries = [one.summary for one in done]
    for name in comparisons.BASELINES:
        if baseline := [summary for summary in summaries if summary["algorithm"] == name]:
            results[name] = _result(baseline, metric) | {"bytes": 0}
    # Its scores are of one fold.
    overview = [] if options.folds else [printing.table(results, metric, options)]
    return Results(
        root.path,
        [*overview, *study.tables],
        [
            *printing.notes(summaries, options),
            *study.notes,
            *[""] * bool(study.verdicts),
            *study.verdicts,
        ],
        pictures=[root.path / name for name in PICTURES if study.tables],
        failure=printing.failure(summaries),
    )


def _result(summaries: Sequence[dict[str, Any]], metric: str) -> dict[str, Any]:
    result: dict[str, Any] = {}
    for name in (metric, metric.replace("test_", "test_tuned_"), "test_auroc", "scored_round"):
        if name in summaries[0]:
            result |= figures.estimate(name, [summary[name] for summary in summaries])
    if "simulated_seconds" in summaries[0]:
        result["simulated_seconds"] = statistics.fmean(s["simulated_seconds"] for s in summaries)
    return result | {
        "seconds": statistics.fmean(summary["seconds"] for summary in summaries),
        "bytes": statistics.fmean(s["bytes_down"] + s["bytes_up"] for s in summaries),
    }


_JOB = Job(Federate, _run, _check)


@_JOB.entry
def federate(
    data: Any = None, *, callbacks: Any = None, verbose: int = 1, **settings: Any
) -> Results:
    """Trains a model across simulated clients, and writes a run folder: `tfgda-federate`.

    It reads the data, deals and splits it, builds the model, and runs a `Simulation` for each
    algorithm and seed.

    ```python
    results = federated.federate("digits", algorithm=["fedavg", federated.AdaBest()], seeds=3)
    ```

    Args:
        data: a path or a name as for the command, a DataFrame, `(x, y)`, a `tfgda.data.Dataset`,
            or a dict from each client's id to its `(x, y)`.
        callbacks: Keras callbacks, of which each run gets copies, or a function that takes a
            run's folder and returns its own.
        verbose: 0 prints no progress.
        **settings: the command's flags, with the same defaults. `model` and `backbone` may be a
            Keras model, which each run copies, or a function that builds one. An algorithm or
            another part may be a class or an object.
    """
    return _JOB.call({"data": data, "callbacks": callbacks, **settings}, verbose)
