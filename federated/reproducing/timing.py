"""Estimates a preset's time from a few steps or rounds of each model on its data."""

import dataclasses
import functools
import time
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from federated.algorithms.base import gossips
from federated.experiment import realism
from federated.experiment.setup import Setup
from federated.experiment.task import Task
from federated.experiment.trial import Trial
from tfgda.finetuning import rates
from tfgda.finetuning import task as finetuning_task
from tfgda.finetuning import trial as finetuning_trial
from tfgda.searches.experiment import Experiment

#: Cells that agree in these take as long for a step, or for a client.
_COSTLY = (
    *("data", "model", "backbone", "image_size", "batch_size", "clients"),
    *("local_epochs", "local_steps"),
)
_MOST_CLIENTS_TIMED = 10


def _seconds(work: Callable[[], object]) -> float:
    """Of the quicker of two calls, after one that compiles."""
    clock = []
    for _ in range(3):
        work()
        clock.append(time.perf_counter())
    return min(clock[1] - clock[0], clock[2] - clock[1])


def _federate(options: Any) -> Callable[[Any], float]:

    task = Task(options)
    deal = task.deal(options.seed)
    plain = dataclasses.replace(realism.without_parts(task.options), seeds=1)
    simulation = Trial(Setup(plain, task, deal)).simulation
    cohort = list(deal.train)[: None if gossips(simulation.algorithm) else _MOST_CLIENTS_TIMED]
    each = _seconds(functools.partial(simulation.run_round, cohort)) / len(cohort)
    return lambda own: each * own.rounds * (own.clients_per_round or len(cohort))


def _finetune(options: Any) -> Callable[[Any], float]:

    task = finetuning_task.Task(options)
    options, (x, y) = rates.with_usual_rate(options, task), task.splits.train
    batch = x[: options.batch_size], y[: options.batch_size]
    each = _seconds(
        functools.partial(finetuning_trial.Trial(options, task).model.train_on_batch, *batch)
    )
    return lambda own: each * (own.steps or own.epochs * len(y) / own.batch_size)


def training_seconds(experiment: Experiment, all_given: Iterable[Mapping[str, Any]]) -> float:
    """Without start-up and scoring."""
    measure = {"federate": _federate, "finetune": _finetune}[experiment.kind.name]
    costs: dict[tuple[Any, ...], Callable[[Any], float]] = {}
    total = 0.0
    for given in all_given:
        options, key = experiment.read(given), tuple(map(given.get, _COSTLY))
        if key not in costs:
            costs[key] = measure(options)
        total += options.seeds * costs[key](options)
    return total


def in_words(seconds: float) -> str:
    """Such as 3.5 hours."""
    for unit, length in (("days", 86400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * length:
            return f"{float(f'{seconds / length:.2g}'):g} {unit}"
    return f"{seconds:.0f} seconds"
