"""Sets a job's trials beside the simple baselines, and says what each client would gain."""

import collections
from collections.abc import Sequence
from typing import Any

import numpy as np

from federated import sums
from federated.experiment import client_report, printing, solving
from federated.experiment.comparisons import Done
from federated.experiment.setup import Setup
from federated.experiment.task import Task, all_of
from federated.study import baselines, calibration_curve, findings, intervals
from federated.study.findings import Findings, Row
from federated.study.intervals import Tested
from federated.study.scores import Scoring
from tfgda import plots, runs
from tfgda.outputs import unweighted
from tfgda.reports.study import Study
from tfgda_settings.federate_checks import MOST_NAMED

#: By training, seed and fold: the rows' positions, sorted, and their predictions.
Predicted = dict[str, dict[int, dict[int, tuple[np.ndarray, np.ndarray]]]]


def applies(task: Task) -> bool:
    options = task.options
    if options.watch or options.privacy or task.rows.is_language:
        return False
    is_named = options.per_client and len(task.deal(options.seed).test) <= MOST_NAMED
    return bool(task.rows.columns or is_named or options.folds)


class _Gathered:
    """All predictions. In a real federation each client would keep those of its own rows."""

    def __init__(self, task: Task, first: Setup, done: Sequence[Done]) -> None:
        self.task, self.y = task, first.learner.indices(task.rows.y)
        self.predicted: Predicted = collections.defaultdict(lambda: collections.defaultdict(dict))
        self.deals = [task.deal(task.options.seed, f) for f in range(task.options.folds or 1)]
        self.folds, self.interval_ends, self.class_weights = np.zeros(len(self.y), int), [], []
        for one in done:
            with np.load(one.folder / client_report.PREDICTIONS) as saved:
                for key, name in (
                    ("predictions", one.training),
                    ("tuned", f"{one.training}, tuned"),
                ):
                    if key in saved:
                        self._add(name, one.seed, one.fold, saved["positions"], saved[key])
        for fold, deal in enumerate(self.deals):
            self.folds[all_of(deal.test)] = fold
            setup = Setup(first.options, task, deal) if fold and task.rows.columns else first
            classes = range(len(setup.learner.class_names))
            self.interval_ends.append(setup.learner.interval_ends)
            self.class_weights.append([setup.class_weights.get(at, 1) for at in classes])
            if task.rows.columns:
                self._add_baselines(setup, fold)

    def _add(self, name: str, seed: int, fold: int, rows: np.ndarray, values: np.ndarray) -> None:
        if before := self.predicted[name][seed].get(fold):  # each client is left out in its own run
            rows, values = np.concatenate([before[0], rows]), _stacked(before[1], values)
        self.predicted[name][seed][fold] = np.sort(rows), values[np.argsort(rows)]

    def _add_baselines(self, setup: Setup, fold: int) -> None:
        deal, own, is_natural = setup.deal, setup.learner, self.task.rows.clients is not None
        table = baselines.Table(
            setup.x,
            self.y,
            self.task.client_numbers if is_natural else np.zeros(len(self.y), int),
            solving.inner_folds(setup, deal.train, deal.validation),
            len(own.class_names),
            own.interval_ends,
            solving.Problem(setup).weights,
        )
        train, test = np.append(all_of(deal.train), all_of(deal.validation)), all_of(deal.test)
        by_client = is_natural and bool(deal.train.keys() & deal.test.keys())
        for name, values in baselines.predict(table, train, test, by_client=by_client).items():
            self._add(name, setup.options.seed, fold, test, values)

    def tested(self, rows: np.ndarray, units: np.ndarray, seed: int | None = None) -> Tested:
        """With all seeds' predictions, or one's. A baseline has the same for all."""
        found: dict[str, Any] = {}
        by_fold = {int(f): rows[self.folds[rows] == f] for f in np.unique(self.folds[rows])}
        for name, seeds in self.predicted.items():
            picked = [
                {f: _picked(own.get(f), at) for f, at in by_fold.items()}
                for own in (
                    seeds.values()
                    if seed is None
                    else [seeds.get(seed) or next(iter(seeds.values()))]
                )
            ]
            if all(values is not None for own in picked for values in own.values()):
                found[name] = picked
        return Tested(self.y[rows], units[rows], self.folds[rows], found)


def _stacked(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Survival models may differ in their intervals. One with no hazard changes no risk."""
    if first.ndim == 2:
        width = max(first.shape[1], second.shape[1])
        first, second = (
            np.pad(one, [(0, 0), (0, width - one.shape[1])], constant_values=-1e9)
            for one in (first, second)
        )
    return np.concatenate([first, second])


def _picked(predicted: tuple[np.ndarray, np.ndarray] | None, rows: np.ndarray) -> np.ndarray | None:
    if predicted is None:
        return None
    at = np.searchsorted(predicted[0], rows) % len(predicted[0])
    return predicted[1][at] if (predicted[0][at] == rows).all() else None


def _curve(gathered: _Gathered, sites: Sequence[Tested], how: Scoring, name: str) -> plots.Curve:
    """Of the first seed, with probabilities as `tfgda-predict` gives them."""
    reports = [
        calibration_curve.report(
            how,
            own.y[own.folds == fold],
            unweighted(values, gathered.class_weights[fold]),
            gathered.interval_ends[fold],
        )
        for own in sites
        for fold, values in own.predictions[name][0].items()
    ]
    return calibration_curve.curve(sums.total(reports))


def study(task: Task, first: Setup, done: Sequence[Done], folder: runs.RunFolder) -> Study:
    """`first` is the first trial's, and `done` starts with the trials that are no comparisons."""
    options, rows, gathered = task.options, task.rows, _Gathered(task, first, done)
    owned = collections.defaultdict(list)
    for id_, own in (pair for deal in gathered.deals for pair in deal.test.items()):
        owned[id_].append(own)
    test = {id_: np.concatenate(own) for id_, own in owned.items()}
    how, each_row = client_report.scoring(first, len(test)), np.arange(len(rows.y))
    units = rows.units
    unit = f"{rows.roles['group']} value" if "group" in rows.roles else "row"
    seeds = range(options.seed, options.seed + options.seeds)

    def row(own: np.ndarray, seed: int | None = None) -> Row:
        is_whole = len(np.unique(units[own])) == 1 and len(own) > 1  # the group is the client
        tested = gathered.tested(own, each_row if is_whole else units, seed)
        return Row(*intervals.estimate([tested], how), "row" if is_whole else unit)

    clients, is_named = {}, options.per_client and len(test) <= MOST_NAMED
    if is_named and rows.clients is None and options.seeds > 1:
        deals = {seed: task.deal(seed).test for seed in seeds}
        for id_ in (one for one in test if all(one in own for own in deals.values())):
            clients[str(id_)] = Row.of_seeds([row(own[id_], seed) for seed, own in deals.items()])
    elif is_named:
        clients = {str(id_): row(own) for id_, own in test.items()}
    sites = [gathered.tested(own, units) for own in sums.blocks(test.values())]
    main = [one.summary for one in done[: len(options.algorithm) * options.seeds]]
    best = runs.best_of(main)["algorithm"]
    titles = {name: printing.title(name, options) for name in gathered.predicted}
    found = Findings(how, clients, Row(*intervals.estimate(sites, how), unit), best, titles, seeds)
    found.write(folder.path)
    folder.write_summary(runs.read_summary(folder.path) | found.summary())
    drawn = (best, findings.ALONE, baselines.LINEAR, baselines.TREES)
    curves = {
        titles[n]: _curve(gathered, sites, how, n) for n in drawn if n in found.together.estimates
    }
    subject = calibration_curve.SUBJECTS[how.headline]
    plots.calibration_curves(curves, subject, folder.path / "calibration.png")
    notes = [
        *printing.about_models(task, [one for one in done if one.training == best]),
        *found.notes(),
    ]
    sentences = [sentence for _, sentence in found.verdicts().values()]
    return Study(found.tables(), notes, sentences).saved(folder.path)
