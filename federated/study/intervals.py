"""Scores with 95% intervals, by a bootstrap that draws alike for all that is compared."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from federated.study import scores
from federated.study.scores import Scoring
from federated.sums import total

#: With fewer, a bootstrap's interval is far too short.
_FEWEST_OF_AN_OUTCOME, _FEWEST = 5, 10
_MOST_DRAWS, _FEWEST_DRAWS, _MOST_CELLS = 1000, 200, 2_000_000


@dataclasses.dataclass(frozen=True)
class Tested:
    """A site's test rows, in all folds."""

    y: np.ndarray
    units: np.ndarray  # a number for each patient or other group, or else for each row
    folds: np.ndarray
    #: By training, seed and fold: for the site's rows in that fold.
    predictions: Mapping[str, Sequence[Mapping[int, np.ndarray]]]


class Support(NamedTuple):
    """What a score rests on."""

    rows: int
    positive_rows: int
    units: int
    positive: int  # units with the positive class, or with an event
    negative: int

    def lack(self, how: Scoring) -> tuple[int, str] | None:
        """How many of what, if that is too few for an interval."""
        needs = [(self.units, _FEWEST, "")]
        if how.headline in ("auroc", "c_index"):
            needs.insert(0, (self.positive, _FEWEST_OF_AN_OUTCOME, "positive"))
        if how.headline == "auroc":
            needs.insert(1, (self.negative, _FEWEST_OF_AN_OUTCOME, "negative"))
        return min(((count, kind) for count, least, kind in needs if count < least), default=None)


class Estimate(NamedTuple):
    by_seed: list[dict[str, float]]  # all scores
    score: float  # the headline's mean over the seeds
    draws: np.ndarray  # the same in each draw; none if it rests on too little


def _support(tested: Sequence[Tested], how: Scoring) -> Support:
    """A patient of several sites counts once."""
    y, units = (np.concatenate([getattr(own, n) for own in tested]) for n in ("y", "units"))
    marked = y["event"] if how.metric == "c_index" else y == how.positive
    counts = (len(np.unique(own)) for own in (units, units[marked], units[~marked]))
    return Support(len(y), int(marked.sum()), *counts)


def _weights(tested: Sequence[Tested], start: int, count: int) -> list[np.ndarray]:
    """Poisson's. A patient of several sites has the same at each."""
    units = np.unique(np.concatenate([own.units for own in tested]))
    drawn = np.random.default_rng(start).poisson(size=(len(units), count))
    return [drawn[np.searchsorted(units, own.units)] for own in tested]


def _reports(
    own: Tested, weights: np.ndarray, how: Scoring, name: str, seed: int
) -> dict[int, list]:
    return {
        fold: how.report(own.y[own.folds == fold], predicted, weights[own.folds == fold])
        for fold, predicted in own.predictions[name][seed].items()
    }


def _scores(
    tested: Sequence[Tested], weights: Sequence[np.ndarray], how: Scoring, name: str
) -> list[dict[str, np.ndarray]]:
    """For each seed. Rows are only ranked against those of their fold, which had the same model."""
    found = []
    for seed in range(len(tested[0].predictions[name])):
        reports = [_reports(*own, how, name, seed) for own in zip(tested, weights, strict=True)]
        folds = {fold for own in reports for fold in own}
        ratios = [how.ratios(total([own[f] for own in reports if f in own])) for f in sorted(folds)]
        found.append({n: scores.value(n, total([one[n] for one in ratios])) for n in ratios[0]})
    return found


def estimate(tested: Sequence[Tested], how: Scoring) -> tuple[Support, dict[str, Estimate]]:
    """Of these sites' rows together, for each training that predicted all of them."""
    support = _support(tested, how)
    names = [n for n in tested[0].predictions if all(n in own.predictions for own in tested)]
    at_once = max(_MOST_CELLS // support.rows, 1)
    count = 0 if support.lack(how) else int(np.clip(at_once, _FEWEST_DRAWS, _MOST_DRAWS))
    draws: dict[str, list[np.ndarray]] = {name: [np.zeros(0)] for name in names}
    brief = dataclasses.replace(how, ranks_all=False)
    for start in range(0, count, at_once):
        weights = _weights(tested, start, min(at_once, count - start))
        for name in names:
            seeds = _scores(tested, weights, brief, name)
            draws[name].append(np.mean([one[how.headline] for one in seeds], axis=0))
    ones, found = [np.ones((len(own.y), 1)) for own in tested], {}
    for name in names:
        by_seed = [
            {n: v.item() for n, v in one.items()} for one in _scores(tested, ones, how, name)
        ]
        score = float(np.mean([one[how.headline] for one in by_seed]))
        found[name] = Estimate(by_seed, score, np.concatenate(draws[name]))
    return support, found


def bounds(draws: np.ndarray) -> tuple[float, float]:
    known = draws[np.isfinite(draws)]
    low, high = np.quantile(known, [0.025, 0.975]) if len(known) else (np.nan, np.nan)
    return float(low), float(high)


def difference(first: Estimate, second: Estimate) -> Estimate:
    """Paired: each draw has the same rows for both."""
    return Estimate([], first.score - second.score, first.draws - second.draws)
