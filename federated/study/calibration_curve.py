"""How predictions compare with what happened, from the sites' counts by predicted value."""

from collections.abc import Sequence

import numpy as np
from scipy import special

from federated.study.scores import Scoring
from federated.sums import Tally
from tfgda import survival
from tfgda.plots.calibration import Curve

_MOST_BINS, _FEWEST_BINS, _ROWS_PER_BIN = 10, 2, 25
#: What is predicted, by the headline score.
SUBJECTS = {
    "auroc": "share of positives",
    "accuracy": "share of right answers",
    "mae": "value",
    "c_index": "hazard in an interval",
}


def report(how: Scoring, y: np.ndarray, predicted: np.ndarray, ends: Sequence[float]) -> Tally:
    """A site's weight, predictions, outcomes and squared errors."""
    weights = np.ones(len(y))
    if how.metric == "c_index":
        targets = survival.targets(y, ends).ravel()
        predicted, y, weights = special.expit(predicted).ravel(), targets < 0, np.abs(targets)
    elif how.positive is not None:
        predicted, y = predicted[:, how.positive], y == how.positive
    elif how.metric == "accuracy":
        predicted, y = predicted.max(axis=1), predicted.argmax(axis=1) == y
    values = np.column_stack([np.ones(len(y)), predicted, y, np.square(y - predicted)])
    return Tally.of(predicted, weights[:, None] * values)


def curve(tally: Tally) -> Curve:
    """In bins of about equal weight."""
    sums = tally.sums[tally.sums[:, 0] > 0]
    before = np.cumsum(sums[:, 0]) - sums[:, 0]
    count = np.clip(sums[:, 0].sum() // _ROWS_PER_BIN, _FEWEST_BINS, _MOST_BINS)
    weight, *others = Tally.of(count * before // sums[:, 0].sum(), sums).sums.T
    predicted, observed, squares = (one / weight for one in others)
    return Curve(predicted, observed, 1.96 * np.sqrt(squares / weight))
