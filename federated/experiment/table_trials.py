"""The trials of a table that solve a linear model: `--model=auto`, and `--model=linear`."""

import contextlib
import itertools
from collections.abc import Hashable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from federated.experiment import client_report, solving, trial
from federated.experiment.client_report import ByClient
from federated.experiment.setup import Setup
from federated.experiment.solving import Problem
from federated.experiment.task import Owned, all_of
from federated.experiment.trial import Trial
from federated.linear.choosing import Choice
from federated.sums import total
from tfgda import plots
from tfgda.runs import RunFolder
from tfgda_settings import Federate
from tfgda_settings.federate_checks import AUTO


class _Chosen:
    """The final model: one for all clients, or for those that are alone, one each."""

    def __init__(self, setup: Setup, trained: Trial | None) -> None:
        self._setup, self._trained, self._problem = setup, trained, Problem(setup)
        deal, self._network = setup.deal, None
        if trained:
            self._network = np.zeros((len(setup.x), setup.learner.model.outputs[0].shape[1]))
            for owned in filter(None, (deal.train, deal.validation, deal.test)):
                self._network[all_of(owned)] = np.concatenate(list(trained.outputs(owned).values()))
        self._choices: dict[Hashable, Choice] = {}
        for id_ in deal.train if setup.alone else [None]:
            parts = (
                {i: rows for i, rows in owned.items() if i == id_ or not setup.alone}
                for owned in (deal.train, deal.validation)
            )
            self._choices[id_] = self._problem.choose(next(parts), next(parts), self._network)
        self.log = [row for choice in self._choices.values() for row in choice.log]
        self.senders = 0 if setup.alone else len(deal.train)

    def _of(self, client: Hashable) -> Choice:
        return self._choices[client if self._setup.alone else None]

    def _outputs(self, owned: Owned, *, final: bool) -> ByClient:
        x, network = self._setup.x, self._network
        return {
            id_: self._of(id_).outputs(
                x[rows], id_, None if network is None else network[rows], final=final
            )
            for id_, rows in owned.items()
        }

    def _loss(self, owned: Owned, outputs: ByClient, *, weighted: bool) -> float:
        weights = self._problem.weights if weighted else np.ones_like(self._problem.weights)
        losses = ((rows, self._problem.losses(rows, outputs[id_])) for id_, rows in owned.items())
        summed, count = total([(weights[rows] @ own, len(rows)) for rows, own in losses])
        return float(summed / count)

    def _save_own(self, client: Hashable, path: Path) -> None:
        with self._trained.model_of(client) if self._trained else contextlib.nullcontext():
            solving.save(self._of(client), self._setup, path)

    def conclude(self, folder: Path) -> dict[str, Any]:
        """Saves the models and the clients' scores. Returns what belongs in the summary."""
        setup, deal = self._setup, self._setup.deal
        kinds = {"mlp" if one.has_network else "linear" for one in self._choices.values()}
        summary: dict[str, Any] = {"model": " or ".join(sorted(kinds))}
        summary["own_weights"] = None if setup.alone else self._of(None).own
        if deal.validation:
            outputs = self._outputs(deal.validation, final=False)
            found = client_report.scores(setup, deal.validation, outputs)[1]
            found["loss"] = self._loss(deal.validation, outputs, weighted=True)
            summary |= {f"val_{name}": value for name, value in found.items()}
        if setup.options.watch:
            return summary
        if setup.alone:
            client_report.save_models(setup, folder, self._save_own)
        else:
            solving.save(self._of(None), setup, folder / "model.keras")
        outputs = self._outputs(deal.test, final=True)
        summary["test_loss"] = self._loss(deal.test, outputs, weighted=False)
        if setup.learner.class_names and not setup.options.per_client:
            client_report.score_mixes(setup, folder, outputs)
        return summary | client_report.write(setup, folder, outputs)


def with_solving(
    summary: dict[str, Any], log: Sequence[Any], clients: int, *, kept: bool
) -> dict[str, Any]:
    """A network's summary, with the linear models' `log`. The network may not be `kept`."""
    _, size, seconds, _ = map(sum, zip(*log, strict=True))
    summary = summary | {
        name: summary[name] + clients * size for name in ("bytes_down", "bytes_up")
    }
    if not kept:
        stopped = summary["diverged"] or summary.get("stopped", False)
        summary |= {"scored_round": 0, "stopped": stopped, "diverged": False}
    return summary | {"seconds": summary["seconds"] + seconds}


def of_exact(
    options: Federate, log: Sequence[Any], clients: int
) -> tuple[dict[str, Any], list[Any]]:
    """The summary and the logs of a linear model. A round is one exchange of a gradient."""
    ends = itertools.accumulate(row[0] for row in log)
    rows = [
        {"round": end, "val_loss": loss, "seconds": seconds}
        | dict.fromkeys(("bytes_down", "bytes_up"), clients * size)
        for end, (_, size, seconds, loss) in zip(ends, log, strict=True)
    ]
    summary = {
        "algorithm": options.algorithm[0].text,
        "seed": options.seed,
        "rounds": rows[-1]["round"],
    }
    summary |= {"scored_round": 0, "diverged": False, "stopped": True}
    return summary | {
        n: sum(row[n] for row in rows) for n in ("bytes_down", "bytes_up", "seconds")
    }, rows


class AutoTrial(Trial):
    """Trains the network as any trial does, and then chooses between it and the linear model."""

    def _conclude(self, folder: Path, summary: dict[str, Any]) -> dict[str, Any]:
        chosen = _Chosen(self.setup, self)
        found = chosen.conclude(folder)
        print(f"  kept: {found['model']}", flush=True)
        return (
            with_solving(summary, chosen.log, chosen.senders, kept=found["model"] != "linear")
            | found
        )


class ExactTrial:
    """It takes seconds, and so keeps no checkpoint."""

    def __init__(self, setup: Setup) -> None:
        self.setup, self.options = setup, setup.options

    def run(self, folder: RunFolder) -> None:
        setup = self.setup
        setup.save_deal(folder.path)
        chosen = _Chosen(setup, None)
        summary, rows = of_exact(self.options, chosen.log, chosen.senders)
        summary |= {"class_names": setup.learner.class_names} | chosen.conclude(folder.path)
        folder.write_metrics(rows)
        if not self.options.watch:
            plots.learning_curves({"linear": [rows]}, folder.path / "curves.png")
        with trial.listeners(setup, folder.path) as listeners:
            folder.write_summary(summary)
            listeners.summary = summary


def trial_of(setup: Setup) -> Trial | ExactTrial:
    if setup.options.exact:
        return ExactTrial(setup)
    return AutoTrial(setup) if setup.options.model == AUTO else Trial(setup)
