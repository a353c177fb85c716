"""Solves a table's linear model for a trial, and keeps a network only if that is clearly better."""

import dataclasses
from collections.abc import Hashable
from typing import Any, NamedTuple

import keras
import numpy as np
import threadpoolctl
from scipy import special

from federated import sums
from federated.data import holding_out, label_sums
from federated.data.rows import TRAIN
from federated.experiment.setup import Setup
from federated.experiment.task import Owned, all_of
from federated.linear import losses, model
from federated.linear.model import Weights
from federated.linear.search import ERRORS_FOR_OWN, Search, is_better
from federated.linear.solver import Examples
from federated.sums import Sites

_FOLDS, _MOST_ROWS_FOLDED, _FEWEST_GROUPS = 5, 20_000, 10
# A network's best round has an edge on the rows that chose it, and the linear model is also
# fitted to those rows in the end.
_ERRORS_TO_WIN = 1.5


class Choice(NamedTuple):
    """The final model is the sum of any network and any linear model."""

    has_network: bool
    final: Weights | None
    validated: Weights | None  # the same without the validation rows
    own: str | None  # what each site has of its own
    sites: dict[Hashable, int]
    log: list[tuple[int, int, float, float]]  # as `Search.log`

    def outputs(self, x: np.ndarray, site: Hashable, network: Any, *, final: bool) -> np.ndarray:
        weights = self.final if final else self.validated
        linear = 0 if weights is None else weights.outputs(x, self.sites.get(site))
        # In the digits that the saved model has.
        return np.asarray(linear + network if self.has_network else linear, keras.config.floatx())

    def save(self, setup: Setup, path: Any) -> None:
        if self.final is None:
            return setup.save_model(path)
        whole = model.as_keras(self.final, setup.learner.model if self.has_network else None)
        if setup.learner.class_names:  # which tells that its outputs are logits
            whole.compile(
                "sgd",
                keras.losses.SparseCategoricalCrossentropy(from_logits=True),
                metrics=["accuracy"],
            )
        ids = list(map(str, self.sites))
        return setup.save_model(path, whole, setup.encoding.with_clients(ids) if self.own else None)


def _groups(setup: Setup) -> np.ndarray | None:
    """None where they are a few whole clients, which validate on rows of their own."""
    rows, deal = setup.task.rows, setup.deal
    is_whole = rows.clients is not None and holding_out.are_whole_clients(
        rows, setup.task.client_numbers
    )
    is_few = (
        is_whole and len(np.unique(setup.task.client_numbers[all_of(deal.train)])) < _FEWEST_GROUPS
    )
    return None if is_few else rows.groups


def inner_folds(setup: Setup, train: Owned, validation: Owned) -> np.ndarray:
    """For every row of the data. Fold 0 is any validation rows, and -1 is never held out."""
    rows, pool = setup.task.rows, all_of(train)
    folds, first = np.full(len(rows.y), -1), int(bool(validation))
    folds[all_of(validation)] = 0
    if first and len(pool) > _MOST_ROWS_FOLDED:
        return folds
    rows = dataclasses.replace(rows, groups=_groups(setup))
    ids = np.zeros(len(rows.y), int) if rows.clients is None else rows.clients
    folds[pool] = first + holding_out.inner_folds(rows, ids, pool, _FOLDS - first)
    return folds


class Problem:
    """A trial's rows as a linear model sees them. A quantity is standardized."""

    def __init__(self, setup: Setup) -> None:
        self._setup, own, y = setup, setup.learner, setup.task.rows.y
        self._scale, self._mean, self.weights = 1.0, 0.0, np.ones(len(y))
        self._loss: losses.Loss
        self._start: Any = 0.0  # the outputs with all weights at 0
        if own.class_names:
            self._loss, classes = losses.cross_entropy, range(len(own.class_names))
            self._targets = own.indices(y)[:, None] == classes
            self.weights = np.array([setup.class_weights.get(c, 1.0) for c in classes])[
                own.indices(y)
            ]
        elif own.interval_ends:
            self._loss, self._targets = losses.hazards, own.targets(y)
            # Which an interval keeps if none of these rows reaches it.
            self._start = special.logit(
                label_sums.hazards(y, setup.seen.values(), own.interval_ends)
            )
        else:
            self._scale, self._mean = label_sums.scale_and_mean(y, setup.seen.values())
            self._loss, self._targets = losses.squared, (y[:, None] - self._mean) / self._scale
        width = self._targets.shape[1]
        self._shape = setup.x.shape[1], 1 if own.interval_ends else width, width
        groups = _groups(setup)
        self._groups = np.arange(len(y)) if groups is None else groups

    def losses(self, rows: np.ndarray, outputs: np.ndarray) -> np.ndarray:
        return self._loss((outputs - self._mean) / self._scale, self._targets[rows])[0]

    def _search(
        self, held: Owned, folds: np.ndarray, personal: bool, network: Any = None
    ) -> Search:
        def examples(rows: np.ndarray) -> Examples:
            offsets = self._start if network is None else (network[rows] - self._mean) / self._scale
            x, targets = (one[rows].astype("float64") for one in (self._setup.x, self._targets))
            return Examples(
                x, targets, self.weights[rows], folds[rows], self._groups[rows], offsets
            )

        sites = Sites(sums.blocks(held.values())).map(examples)
        # NumPy's threads and SciPy's would contend, and the products are small.
        with threadpoolctl.threadpool_limits(1):
            search = Search(sites, self._loss, self._shape, folds.max() + 1)
            if personal:
                owners = [np.full(len(rows), at) for at, rows in enumerate(held.values())]
                search.personalize(Sites(sums.blocks(owners)), len(held))
        return search

    def _by_site(self, rows: np.ndarray, otherwise: Owned) -> Owned:
        """By the data's own clients, also for a trial that pools them."""
        clients = self._setup.task.rows.clients
        if clients is None:
            return otherwise
        owned = holding_out.by_client(clients[rows], np.full(len(rows), TRAIN))[TRAIN]
        return {id_: rows[at] for id_, at in owned.items()}

    def choose(self, train: Owned, validation: Owned, network: np.ndarray | None) -> Choice:
        """`network` has any network's outputs, in the places of these rows among all."""
        ids = dict.fromkeys([*train, *validation])
        dealt = {
            i: all_of({at: own[i] for at, own in enumerate((train, validation)) if i in own})
            for i in ids
        }
        held = self._by_site(np.sort(all_of(dealt)), dealt)
        # A site's own weights are of no use to a new one.
        trained = self._by_site(all_of(train), {}).keys()
        personal = len(held) > 1 and bool(trained & self._setup.deal.test.keys())
        folds = inner_folds(self._setup, self._by_site(all_of(train), train), validation)
        linear = self._search(held, folds, personal)
        sites = {id_: at for at, id_ in enumerate(held)}

        def choice(search: Search, has_network: bool) -> Choice:
            shift = 0.0 if has_network else self._mean + self._start
            final, validated = (search.weights(at).scaled(self._scale, shift) for at in (-1, 0))
            return Choice(has_network, final, validated, search.best.own, sites, log)

        log = list(linear.log)
        if network is None or not validation or not np.isfinite(network).all():
            return choice(linear, False)
        folds = np.where(folds == 0, 0, -1)
        scored = Sites(sums.blocks(held.values())).map(
            lambda rows: np.where(folds[rows], np.nan, self.losses(rows, network[rows]))
        )
        best = Choice(True, None, None, None, sites, log)
        if personal:
            corrected = self._search(held, folds, personal, network)
            log += corrected.log
            if corrected.best.own and is_better(
                linear.sites, corrected.best.losses, scored, ERRORS_FOR_OWN
            ):
                best, scored = choice(corrected, True), corrected.best.losses
        wins = is_better(linear.sites, scored, linear.best.losses, _ERRORS_TO_WIN)
        return best if wins else choice(linear, False)
