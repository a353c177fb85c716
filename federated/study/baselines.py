"""What a federation must beat: constants, and scikit-learn on the pooled rows."""

import dataclasses
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import threadpoolctl
from scipy import special
from sklearn import ensemble, linear_model
from sklearn.exceptions import ConvergenceWarning

from federated.linear.search import PENALTIES
from federated.sums import Tally
from tfgda import survival

CONSTANT, OWN_CONSTANT, LINEAR, TREES = "constant", "own constant", "pooled linear", "pooled trees"
_DEPTHS, _MOST_TREES, _PATIENCE = (3, None), 500, 20
_MOST_CLASSES_BOOSTED, _SMALLEST = 100, 1e-9

Rows = np.ndarray


@dataclasses.dataclass(frozen=True)
class Table:
    """All rows, of which the methods take some by their numbers."""

    x: np.ndarray
    y: np.ndarray  # numbers of classes, quantities or outcomes
    clients: np.ndarray  # from 0
    folds: np.ndarray  # for choosing a setting. A row of fold -1 is never held out
    classes: int
    interval_ends: Sequence[float]
    weights: np.ndarray  # of the rows, in training

    def examples(self, rows: Rows) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """With their weights. For survival, one for each interval in which a row was at risk."""
        if not self.interval_ends:
            return self.x[rows], self.y[rows], self.weights[rows]
        targets = survival.targets(self.y[rows], self.interval_ends).ravel()
        kept = targets != 0
        return self._in_each_interval(rows)[kept], 1 * (targets[kept] < 0), np.abs(targets[kept])

    def _in_each_interval(self, rows: Rows) -> np.ndarray:
        # Large, so that a linear model's penalty hardly touches the intervals' own hazards.
        marks = np.tile(10 * np.eye(len(self.interval_ends), dtype="float32"), (len(rows), 1))
        return np.hstack([np.repeat(self.x[rows], len(self.interval_ends), axis=0), marks])

    @property
    def width(self) -> int:
        """How many classes an example may have."""
        return 2 if self.interval_ends else self.classes

    def _output(self, model: Any, x: np.ndarray) -> np.ndarray:
        if not self.width:
            return model.predict(x)
        probabilities = np.zeros((len(x), self.width))
        probabilities[:, model.classes_] = model.predict_proba(x)
        return probabilities

    def loss(self, model: Any, rows: Rows) -> float:
        x, y, weights = self.examples(rows)
        if not len(y):
            return 0.0
        output = self._output(model, x)
        if not self.width:
            return weights @ np.square(output - y)
        return -weights @ np.log(np.maximum(output[np.arange(len(y)), y], _SMALLEST))

    def predict(self, model: Any, rows: Rows) -> np.ndarray:
        if not self.interval_ends:
            return self._output(model, self.x[rows])
        hazards = self._output(model, self._in_each_interval(rows))[:, 1].reshape(len(rows), -1)
        return special.logit(np.clip(hazards, _SMALLEST, 1 - _SMALLEST))

    def can_fit(self, rows: Rows) -> bool:
        return len(np.unique(self.examples(rows)[1])) > 1


def constant(table: Table, train: Rows, test: Rows, owners: np.ndarray) -> np.ndarray:
    """Each owner's mean, shares of the classes or life table. A new owner gets that of all."""
    y = table.y[train]
    if table.interval_ends:
        targets = survival.targets(y, table.interval_ends)
        counted = [targets < 0, np.abs(targets)]
    else:
        values = y[:, None] == range(table.classes) if table.classes else y[:, None]
        counted = [values, np.ones((len(y), 1))]
    sums = np.zeros((owners.max() + 1, sum(one.shape[1] for one in counted)))
    known, own = Tally.of(owners[train], np.hstack(counted))
    sums[known] = own
    sums[np.setdiff1d(owners[test], known)] = sums.sum(axis=0)
    above, below = np.split(sums[owners[test]], [counted[0].shape[1]], axis=1)
    if table.interval_ends:
        return special.logit((above + 0.5) / (below + 1))
    return above / below if table.classes else (above / below)[:, 0]


def _splits(table: Table, train: Rows) -> list[tuple[Rows, Rows]]:
    folds = table.folds[train]
    pairs = ((train[folds != one], train[folds == one]) for one in np.unique(folds[folds >= 0]))
    return [pair for pair in pairs if table.can_fit(pair[0])]


def _fitted(model: Any, table: Table, rows: Rows, **more: Any) -> Any:
    x, y, weights = table.examples(rows)
    return model.fit(x.astype("float64"), y, sample_weight=weights, **more)


def _linear(table: Table, train: Rows) -> Any:
    """With the federated model's penalties, and its folds to choose among them."""

    def at(penalty: float, model: Any = None) -> Any:
        if not table.width:
            return linear_model.Ridge(penalty)
        model = model or linear_model.LogisticRegression(max_iter=300, warm_start=True)
        return model.set_params(C=1 / penalty)

    splits, losses = _splits(table, train), list[float]()
    models = [None] * len(splits)
    for penalty in PENALTIES:
        models = [
            _fitted(at(penalty, m), table, own) for m, (own, _) in zip(models, splits, strict=True)
        ]
        losses.append(sum(table.loss(m, held) for m, (_, held) in zip(models, splits, strict=True)))
        if len(losses) - np.argmin(losses) > 2:
            break
    return _fitted(at(PENALTIES[np.argmin(losses)] if splits else 1.0), table, train)


def _trees(table: Table, train: Rows) -> Any:
    """The first fold chooses their depth and their number."""
    kind = (
        ensemble.HistGradientBoostingClassifier
        if table.width
        else ensemble.HistGradientBoostingRegressor
    )
    tried: list[tuple[float, int, int | None]] = []
    for own, held in _splits(table, train)[:1]:
        x, y, weights = table.examples(held)
        known = np.isin(y, table.examples(own)[1]) if table.width else np.ones(len(y), bool)
        watched = {"X_val": x[known], "y_val": y[known], "sample_weight_val": weights[known]}
        for depth in _DEPTHS if known.any() else ():
            model = kind(
                max_depth=depth,
                max_iter=_MOST_TREES,
                early_stopping=True,
                n_iter_no_change=_PATIENCE,
                random_state=0,
            )
            scores = _fitted(model, table, own, **watched).validation_score_
            tried.append((scores.max(), max(int(scores.argmax()), 1), depth))
    _, count, depth = max(tried, key=lambda one: one[0], default=(0, 100, None))
    return _fitted(
        kind(max_depth=depth, max_iter=count, early_stopping=False, random_state=0), table, train
    )


def predict(table: Table, train: Rows, test: Rows, *, by_client: bool) -> dict[str, np.ndarray]:
    """Each baseline's predictions for the `test` rows. No pooled model is told a row's client."""
    found = {CONSTANT: constant(table, train, test, np.zeros_like(table.clients))}
    if by_client:
        found[OWN_CONSTANT] = constant(table, train, test, table.clients)
    makers: dict[str, Callable[[Table, Rows], Any]] = {LINEAR: _linear}
    if table.classes <= _MOST_CLASSES_BOOSTED:
        makers[TREES] = _trees
    # The fits are small, and threads of several libraries would contend.
    with warnings.catch_warnings(), threadpoolctl.threadpool_limits(1):
        warnings.simplefilter("ignore", ConvergenceWarning)
        warnings.filterwarnings("ignore", "The number of unique classes")
        for name, make in makers.items():
            can = table.can_fit(train)
            found[name] = table.predict(make(table, train), test) if can else found[CONSTANT]
    return found
