"""A site's part in the end of a run: its model, its scores, and how it would do alone."""

import contextlib
import dataclasses
import io
from collections.abc import Callable
from pathlib import Path

import numpy as np

from federated.deployment import scores
from federated.deployment.assembled import AgreedSetup
from federated.experiment import client_report, comparisons, printing, solving
from federated.experiment.task import all_of
from federated.linear.choosing import Choice
from federated.study import baselines, intervals
from federated.study.findings import ALONE, Findings, Row
from tfgda import runs
from tfgda.errors import InputError


class SiteResults:
    """The Keras model must have the final weights, if a network was trained."""

    def __init__(self, setup: AgreedSetup, name: str, choice: Choice | None, sites: int) -> None:
        self._setup, self._name, self._choice = setup, name, choice
        self._how = client_report.scoring(setup, sites)
        self._y = setup.learner.indices(setup.task.rows.y)

    def _outputs(self, rows: np.ndarray, *, final: bool) -> np.ndarray:
        choice, x = self._choice, self._setup.x[rows]
        network = self._setup.learner.outputs(x) if choice is None or choice.has_network else None
        return (
            choice.outputs(x, self._name, network, final=final) if choice else np.asarray(network)
        )

    def sums(self, network_losses: Callable[[], list[float]]) -> list[np.ndarray]:
        """Of its validation rows, and then of its test rows."""
        setup, found = self._setup, []
        for final, owned in enumerate((setup.deal.validation, setup.deal.test)):
            if not len(rows := all_of(owned)):
                found += scores.zeros(self._how)
                continue
            outputs = self._outputs(rows, final=bool(final))
            if self._choice:
                problem = solving.Problem(setup)
                loss = np.mean(
                    problem.losses(rows, outputs) * (1 if final else problem.weights[rows])
                )
            else:
                loss = network_losses()[final]
            found += scores.sums(self._how, self._y[rows], setup.learner.predictions(outputs), loss)
        return found

    def save(self, path: Path) -> None:
        if self._choice:
            solving.save(self._choice, self._setup, path)
        else:
            self._setup.save_model(path)

    def _alone(self, folder: Path, rounds: int) -> np.ndarray | None:
        """None if its rows alone make no model, as without any event."""
        setup = self._setup
        options = dataclasses.replace(setup.options, rounds=rounds)
        with contextlib.suppress(InputError), contextlib.redirect_stdout(io.StringIO()):
            trial = comparisons.baseline(options, setup.task, setup.deal, "pooled")
            trial.run(runs.RunFolder(folder, None, resume=True))
            with np.load(folder / client_report.PREDICTIONS) as saved:
                return saved["predictions"]
        return None

    def findings(self, folder: Path, rounds: int) -> Findings | None:
        """None without test rows."""
        setup, options, rows = self._setup, self._setup.options, self._setup.task.rows
        if not len(test := all_of(setup.deal.test)):
            return None
        name, learner = options.algorithm[0].text, setup.learner
        predicted = {name: learner.predictions(self._outputs(test, final=True))}
        # Under privacy their scores would tell of the training rows without noise.
        if rows.columns and not options.privacy:
            if (
                options.baselines
                and options.model
                and (alone := self._alone(folder / ALONE, rounds)) is not None
            ):
                predicted[ALONE] = alone
            zeros, known = (
                np.zeros(len(self._y), int),
                np.append(all_of(setup.deal.train), all_of(setup.deal.validation)),
            )
            table = baselines.Table(
                setup.x,
                self._y,
                zeros,
                zeros,
                len(learner.class_names),
                learner.interval_ends,
                zeros,
            )
            predicted[baselines.OWN_CONSTANT] = baselines.constant(table, known, test, zeros)
        tested = intervals.Tested(
            self._y[test],
            rows.units[test],
            np.zeros(len(test), int),
            {n: [{0: own}] for n, own in predicted.items()},
        )
        unit = f"{rows.roles['group']} value" if "group" in rows.roles else "row"
        row = Row(*intervals.estimate([tested], self._how), unit)
        titles = {one: printing.title(one, options) for one in predicted}
        return Findings(self._how, {self._name: row}, row, name, titles, [options.seed])
