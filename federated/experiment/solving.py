"""A trial's rows as a linear model's examples, and the model that is chosen on them as a file."""

import dataclasses
from pathlib import Path

import keras
import numpy as np

from federated import sums
from federated.data import holding_out
from federated.data.rows import TRAIN
from federated.experiment.learner import Learner
from federated.experiment.setup import Setup
from federated.experiment.task import Owned, all_of
from federated.linear import choosing, losses, model
from federated.linear.choosing import MOST_FOLDS, Choice, Form
from federated.linear.solver import Examples
from federated.sums import Sites

_MOST_ROWS_FOLDED, _FEWEST_GROUPS = 20_000, 10


def form_of(learner: Learner, width: int) -> Form:
    classes, intervals, start = len(learner.class_names), len(learner.interval_ends), learner.start
    if classes:
        return Form(losses.cross_entropy, (width, classes, classes), np.zeros(classes), 1.0)
    loss = losses.hazards if intervals else losses.squared
    return Form(loss, (width, 1, len(start)), np.array(start), learner.scale)


def save(choice: Choice, setup: Setup, path: Path) -> None:
    if choice.final is None:
        return setup.save_model(path)
    whole = model.as_keras(choice.final, setup.learner.model if choice.has_network else None)
    if setup.learner.class_names:  # which tells that its outputs are logits
        loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
        whole.compile("sgd", loss, metrics=["accuracy"])
    ids = list(map(str, choice.sites))
    return setup.save_model(path, whole, setup.encoding.with_clients(ids) if choice.own else None)


def _groups(setup: Setup) -> np.ndarray | None:
    """None where they are a few whole clients, which validate on rows of their own."""
    rows, task = setup.task.rows, setup.task
    if rows.clients is None or not holding_out.are_whole_clients(rows, task.client_numbers):
        return rows.groups
    is_few = len(np.unique(task.client_numbers[all_of(setup.deal.train)])) < _FEWEST_GROUPS
    return None if is_few else rows.groups


def inner_folds(
    setup: Setup, train: Owned, validation: Owned, everyones: tuple[int, int] | None = None
) -> np.ndarray:
    """For every row of the data. Fold 0 is any validation rows, and -1 is never held out.

    `everyones` are the numbers of training and validation rows, with those on other machines.
    """
    rows, pool = dataclasses.replace(setup.task.rows, groups=_groups(setup)), np.sort(all_of(train))
    training, validating = everyones or (len(pool), len(validation))
    folds, first = np.full(len(rows.y), -1), int(bool(validating))
    folds[all_of(validation)] = 0
    if not first or training <= _MOST_ROWS_FOLDED:
        ids = np.zeros(len(rows.y), int) if rows.clients is None else rows.clients
        folds[pool] = first + holding_out.inner_folds(rows, ids, pool, MOST_FOLDS - first)
    return folds


class Problem:
    """A quantity is standardized in it."""

    def __init__(self, setup: Setup) -> None:
        self._setup, own, y = setup, setup.learner, setup.task.rows.y
        self.form, self.weights = form_of(own, setup.x.shape[1]), np.ones(len(y))
        # A quantity's start comes off the targets, and the hazards' goes onto the outputs.
        self._centre = self.form.start * (not own.interval_ends)
        if own.class_names:
            classes, y = range(len(own.class_names)), own.indices(y)
            self._targets = y[:, None] == classes
            self.weights = np.array([setup.class_weights.get(c, 1.0) for c in classes])[y]
        else:
            self._targets = own.targets(y) if own.interval_ends else self._standardized(y[:, None])
        groups = _groups(setup)
        self._groups = np.arange(len(y)) if groups is None else groups

    def _standardized(self, outputs: np.ndarray) -> np.ndarray:
        return (outputs - self._centre) / self.form.scale

    def losses(self, rows: np.ndarray, outputs: np.ndarray) -> np.ndarray:
        return self.form.loss(self._standardized(outputs), self._targets[rows])[0]

    def examples(self, rows: np.ndarray, folds: np.ndarray) -> Examples:
        x, targets = (one[rows].astype("float64") for one in (self._setup.x, self._targets))
        offsets = self._standardized(self.form.start)
        return Examples(x, targets, self.weights[rows], folds[rows], self._groups[rows], offsets)

    def with_network(self, held: Examples, outputs: np.ndarray) -> Examples:
        return dataclasses.replace(held, offsets=self._standardized(outputs))

    def _by_site(self, rows: np.ndarray) -> Owned:
        """By the data's own clients, also for a trial that pools them."""
        clients = self._setup.task.rows.clients
        if clients is None:
            return {None: rows}
        owned = holding_out.by_client(clients[rows], np.full(len(rows), TRAIN))[TRAIN]
        return {id_: rows[at] for id_, at in owned.items()}

    def choose(self, train: Owned, validation: Owned, network: np.ndarray | None) -> Choice:
        """`network` has any network's outputs, in the places of these rows among all."""
        held = self._by_site(np.sort(np.append(all_of(train), all_of(validation))))
        blocks = Sites(sums.blocks(held.values()))
        sites = blocks.map(self.examples, inner_folds(self._setup, train, validation))
        owners = with_network = None
        # A site's own weights are of no use to a new one, and would undo a secure sum.
        is_open = len(held) > 1 and not self._setup.options.only_masks
        if is_open and self._by_site(all_of(train)).keys() & self._setup.deal.test.keys():
            numbers = [np.full(len(rows), at) for at, rows in enumerate(held.values())]
            owners = Sites(sums.blocks(numbers))
        if network is not None and validation:
            with_network = sites.map(self.with_network, blocks.map(network.__getitem__))
        return choosing.choose(self.form, sites, list(held), owners, with_network)
