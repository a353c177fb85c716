"""The final scores, in the forms in which they leave a site and in which the server reads them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from federated.study import scores
from federated.study.findings import Row
from federated.study.intervals import Estimate, Support
from federated.study.scores import Scoring
from federated.sums import Tally

_BINS, _MOST_DRAWS = 1000, 1000
_NAMES = {"accuracy": ("accuracy",), "mae": ("mae", "rmse"), "c_index": ("c_index",)}


def zeros(how: Scoring) -> list[np.ndarray]:
    histogram = [] if how.positive is None else [np.zeros((_BINS, 2))]
    return [np.zeros((1 + len(_NAMES[how.metric]), 2)), *histogram]


def sums(how: Scoring, y: np.ndarray, predicted: np.ndarray, loss: float) -> list[np.ndarray]:
    """A site's. No row's own prediction is in them, so the C-index counts pairs within sites."""
    ratios, found = how.ratios(how.report(y, predicted)), zeros(how)
    found[0][:] = np.nan_to_num(
        [[loss * len(y), len(y)], *(ratios[n][:, 0] for n in _NAMES[how.metric])]
    )
    if how.positive is not None:
        bins = np.clip(np.nan_to_num(predicted[:, how.positive]) * _BINS, 0, _BINS - 1).astype(int)
        np.add.at(found[1], (bins, 1 * (y != how.positive)), 1)
    return found


def of_sums(how: Scoring, totals: Sequence[np.ndarray]) -> dict[str, float]:
    ratios = dict(zip(("loss", *_NAMES[how.metric]), totals[0], strict=True))
    if how.positive is not None:
        ratios |= zip(
            ("auroc", "auprc"), scores.areas(Tally(np.arange(_BINS), totals[1])), strict=True
        )
    return {name: scores.value(name, one).item() for name, one in ratios.items()}


def told(row: Row) -> dict[str, Any]:
    # In order, the draws would give each row's error, since the server can repeat their weights.
    order = np.random.default_rng().permutation(
        max(len(one.draws) for one in row.estimates.values())
    )
    estimates = {name: [one.by_seed[0], one.draws[order]] for name, one in row.estimates.items()}
    return {"support": list(row.support), "unit": row.unit, "estimates": estimates}


def row_of(own: Any, how: Scoring, trainings: Sequence[str]) -> Row:
    """Raises one of `wire.DAMAGE` unless it is what `told` gives, with the first training."""
    estimates = {}
    for name in (one for one in trainings if one == trainings[0] or one in own["estimates"]):
        figures, draws = own["estimates"][name]
        known = {
            n: float(figures[n]) for n in (*_NAMES[how.metric], "auroc", "auprc") if n in figures
        }
        estimates[name] = Estimate(
            [known], known[how.headline], np.asarray(draws, float).ravel()[:_MOST_DRAWS]
        )
    if len({len(one.draws) for one in estimates.values()}) > 1:
        raise ValueError("its draws are not paired")
    return Row(Support(*map(int, own["support"])), estimates, str(own["unit"])[:100])
