"""Trains what a federation is set beside: each client alone, all rows pooled, itself without a
client, and all of these again in each further fold."""

import dataclasses
import functools
from collections.abc import Hashable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from federated.experiment import realism, settling, table_trials
from federated.experiment.setup import Setup
from federated.experiment.task import Deal, Task, all_of
from tfgda.runs import file_names
from tfgda.runs.trials import Trials
from tfgda_settings import Federate, parts
from tfgda_settings.federate_checks import ALGORITHMS

BASELINES = ["alone", "pooled"]


class Done(NamedTuple):
    training: str
    seed: int
    fold: int
    folder: Path
    summary: dict[str, Any]


def _trial(options: Federate, task: Task, deal: Deal, *, alone: bool = False) -> Any:
    monitor = options.monitor if deal.validation else None
    drawn = options.clients_per_round and min(options.clients_per_round, len(deal.train))
    own = dataclasses.replace(options, monitor=monitor, clients_per_round=drawn)
    return table_trials.trial_of(Setup(own, task, deal, alone=alone))


def baseline(options: Federate, task: Task, deal: Deal, name: str) -> Any:
    """The same model, optimizer, passes over the data and choices by validation."""
    fedavg = parts.parse("algorithm", "fedavg", ALGORITHMS, options.default)
    own = dataclasses.replace(
        realism.without_parts(options),
        algorithm=(dataclasses.replace(fedavg, text=name),),
        clients_per_round=None,
        cohorts=None,
        local_layers=(),
        tuning_epochs=None,
    )
    if name == "pooled":
        steps = options.local_steps and options.local_steps * len(deal.train)
        own = dataclasses.replace(own, local_steps=steps)
        deal = dataclasses.replace(deal, train={"pooled": all_of(deal.train)})
    else:
        held = (
            {i: owned[i] for i in owned if i in deal.train}
            for owned in (deal.validation, deal.test)
        )
        deal = Deal(deal.train, *held)
    return _trial(own, task, deal, alone=name == "alone")


def _without(options: Federate, task: Task, deal: Deal, client: Hashable) -> Any:
    """Nothing of the client's trains, validates or enters the encoding."""
    train, validation = (
        {id_: rows for id_, rows in owned.items() if id_ != client}
        for owned in (deal.train, deal.validation)
    )
    own = dataclasses.replace(options, tuning_epochs=None, cohorts=None)
    return _trial(own, task, Deal(train, validation, {client: deal.test[client]}))


def _planned(
    task: Task, planned: Sequence[Federate], fold: int
) -> Iterator[tuple[str, str, int, Path, Any]]:
    """Each trial's training, title, seed and folder, and what makes it."""
    options, names = task.options, [part.text for part in task.options.algorithm]
    first, top = task.deal(options.seed, fold), Path("comparisons")
    clients = settling.clients_left_out(options, task.deal(options.seed).train)
    for own in planned if fold else ():
        name = own.algorithm[0].text
        make = functools.partial(_trial, own, task, first)
        yield name, name, own.seed, file_names.of_trial(names, name, own.seed), make
    for client, folder in zip(clients, file_names.distinct(list(map(str, clients))), strict=True):
        for own in planned if client in first.test else ():
            name = own.algorithm[0].text
            inner = top / f"without_{folder}" / file_names.of_trial(names, name, own.seed)
            make = functools.partial(_without, own, task, first, client)
            yield f"{name}, left out", f"{name} without {client}", own.seed, inner, make
    baselines = BASELINES if first.train.keys() & first.test.keys() else ["pooled"]
    for name in baselines if options.baselines else ():
        for own in planned[: options.seeds]:
            make = functools.partial(baseline, own, task, task.deal(own.seed, fold), name)
            yield name, name, own.seed, top / name / f"seed_{own.seed}", make


def compare(trials: Trials, task: Task, planned: Sequence[Federate]) -> list[Done]:
    """Runs the comparisons that the flags ask for, after the `trials` that were `planned`."""
    options, done = task.options, list[Done]()
    for fold in range(options.folds or 1) if options.per_client and not options.watch else ():
        for training, title, seed, inner, make in _planned(task, planned, fold):
            inner = Path("folds", str(fold + 1), inner) if fold else inner
            title = f"{title}, seed {seed}" + f", fold {fold + 1}" * bool(fold)
            summary = trials.run_at(inner, title, None, make) | {"algorithm": training}
            done.append(Done(training, seed, fold, trials.root.path / inner, summary))
    return done
