"""Sets a federation beside each client alone, all rows pooled, and itself without a client."""

import dataclasses
import functools
import math
from collections.abc import Hashable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from federated.experiment import realism, settling
from federated.experiment.task import Deal, Task, all_of
from federated.experiment.trial import Trial
from tfgda import plots, runs
from tfgda.reports import figures
from tfgda.runs import file_names
from tfgda.runs.trials import Trials
from tfgda_settings import Federate, parts
from tfgda_settings.federate_checks import ALGORITHMS, FEW_CLIENTS

#: For each way to train, each seed's scores by client.
Scores = dict[str, dict[int, dict[str, dict[str, Any]]]]

BASELINES = ["alone", "pooled"]
_HEADLINES: list[tuple[str, ...]] = [("auroc", "auprc"), ("accuracy",), ("mae", "rmse")]


def _trial(options: Federate, task: Task, deal: Deal, *, alone: bool = False) -> Trial:
    monitor = options.monitor if deal.validation else None
    return Trial(dataclasses.replace(options, monitor=monitor), task, deal, alone=alone)


def _baseline(options: Federate, task: Task, name: str) -> Trial:
    """The same model, optimizer, passes over the data and choice of the best round."""
    deal = task.deal(options.seed)
    fedavg = parts.parse("algorithm", "fedavg", ALGORITHMS, options.default)
    own = dataclasses.replace(
        realism.without_parts(options),
        algorithm=(dataclasses.replace(fedavg, text=name),),
        clients_per_round=None,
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


def _without(options: Federate, task: Task, client: Hashable) -> Trial:
    """Nothing of the client's trains, validates or enters the encoding."""
    deal = task.deal(options.seed)
    train, validation = (
        {id_: rows for id_, rows in owned.items() if id_ != client}
        for owned in (deal.train, deal.validation)
    )
    drawn = options.clients_per_round and min(options.clients_per_round, len(train))
    own = dataclasses.replace(options, clients_per_round=drawn, tuning_epochs=None)
    return _trial(own, task, Deal(train, validation, {client: deal.test[client]}))


def compare(trials: Trials, task: Task, planned: Sequence[Federate]) -> tuple[Scores, list[Any]]:
    """Runs the comparisons that the flags ask for. Returns all scores, and their summaries."""
    options, results, summaries = task.options, Scores(), list[Any]()
    if not options.per_client or options.watch:
        return results, summaries
    deal = task.deal(options.seed)

    def note(name: str, seed: int, summary: Mapping[str, Any], prefix: str = "") -> None:
        for client, row in summary.get("by_client", {}).items():
            own = {n: row[prefix + n] for n in row if prefix + n in row and "tuned_" not in n}
            results.setdefault(name, {}).setdefault(seed, {})[client] = own

    def run(name: str, title: str, inner: Path, own: Federate, make: Any) -> None:
        title = f"{title}, seed {own.seed}"
        summary = trials.run_at(Path("comparisons") / inner, title, None, make)
        summaries.append(summary | {"algorithm": name})
        note(name, own.seed, summary)

    for summary in trials.summaries:
        note(summary["algorithm"], summary["seed"], summary)
        if options.tuning_epochs:
            note(f"{summary['algorithm']}, tuned", summary["seed"], summary, "tuned_")
    names = [part.text for part in options.algorithm]
    clients = settling.clients_left_out(options, deal.train)
    for client, folder in zip(clients, file_names.distinct(list(map(str, clients))), strict=True):
        for own in planned:
            name = own.algorithm[0].text
            inner = f"without_{folder}" / file_names.of_trial(names, name, own.seed)
            make = functools.partial(_without, own, task, client)
            run(f"{name}, left out", f"{name} without {client}", inner, own, make)
    baselines = BASELINES if deal.train.keys() & deal.test.keys() else ["pooled"]
    for name in baselines if options.baselines else ():
        for own in planned[: options.seeds]:
            make = functools.partial(_baseline, own, task, name)
            run(name, name, Path(name, f"seed_{own.seed}"), own, make)
    return results, summaries


def _means(seeds: Mapping[int, Mapping[str, Mapping[str, Any]]]) -> dict[str, dict[str, float]]:
    first = next(iter(seeds.values()))
    return {
        client: {n: np.array([own[client][n] for own in seeds.values()], float).mean() for n in row}
        for client, row in first.items()
    }


def report(results: Scores, task: Task, folder: runs.RunFolder) -> list[list[list[str]]]:
    """Writes `comparison.csv` and its picture, and the summary's scores. Returns their tables."""
    runs.write_table(
        folder.path / "comparison.csv",
        [
            {
                "client": figures.cell(client),
                "training": figures.cell(name),
                "seed": seed,
                **row,
            }
            for name, seeds in results.items()
            for seed, clients in seeds.items()
            for client, row in clients.items()
        ],
    )
    means = {name: _means(seeds) for name, seeds in results.items()}
    folder.write_summary(runs.read_summary(folder.path) | {"comparison": means})
    clients = next(iter(means.values()))
    metrics = next(own for own in _HEADLINES if own[0] in next(iter(clients.values())))
    if len(task.labels.names) > 2 and metrics == _HEADLINES[0]:
        metrics = ("accuracy", *metrics)
    plots.by_client(means, metrics, folder.path / "comparison.png")
    about, shown = _about_clients(task), []
    for metric in metrics:
        columns = [
            [own.get(s, {}).get(metric, math.nan) for s in clients] for own in means.values()
        ]
        scores = np.array(columns).T
        # Over the same clients in every column.
        known = scores[~np.isnan(scores[:, 0])]
        scores = np.vstack([scores, known.sum(axis=0) / (len(known) or math.nan)])
        blank = dict.fromkeys(next(iter(about.values())), "")
        rows = [
            [client, *about.get(client, blank).values(), *map(_figure, row)]
            for client, row in zip([*clients, "mean of clients"], scores, strict=True)
        ]
        title = metric if metric == "accuracy" else metric.upper()
        shown.append([[f"test {title}", *blank, *means], *rows])
    return shown


def _figure(value: float) -> str:
    return "-" if math.isnan(value) else f"{value:.3f}" if abs(value) < 100 else f"{value:,.0f}"


def _about_clients(task: Task) -> dict[str, dict[str, str]]:
    """How much a client's scores rest on."""
    positive, about = task.labels.positive, {}
    for id_, rows in list(task.deal(task.options.seed).test.items())[:FEW_CLIENTS]:
        about[str(id_)] = {"rows": f"{len(rows):,}"}
        if positive:
            about[str(id_)]["positive"] = f"{(task.rows.y[rows].astype(str) == positive).sum():,}"
    return about
