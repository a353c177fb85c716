"""Scores from what each site reports of its own test rows: sums, and counts by predicted value.

Rows may have several columns of weights, such as a bootstrap's. Each gets its own scores.
"""

import dataclasses
from typing import Any

import numpy as np

from federated.sums import Tally
from tfgda import survival

#: A numerator and a denominator for each column of weights. Folds add theirs.
Ratio = np.ndarray
_RANKED = np.dtype([*survival.OUTCOME.descr, ("risk", "float64")])


def areas(tally: Tally) -> tuple[Ratio, Ratio]:
    """Under the ROC curve and, as average precision, under that of precision and recall."""
    positives, negatives = np.split(tally.sums[::-1], 2, axis=1)
    above, wrong = positives.cumsum(axis=0), negatives.cumsum(axis=0)
    pairs = above[-1] * wrong[-1]
    ordered = (negatives * (above - positives / 2)).sum(axis=0)
    precise = (positives * above / np.where(above + wrong, above + wrong, 1)).sum(axis=0)
    return np.array([ordered, pairs]), np.array([precise, above[-1]]) * (pairs > 0)


def value(name: str, ratio: Ratio) -> np.ndarray:
    """NaN where there is nothing to score."""
    mean = ratio[0] / np.where(ratio[1], ratio[1], np.nan)
    return np.sqrt(mean) if name == "rmse" else mean


@dataclasses.dataclass(frozen=True)
class Scoring:
    """Predictions are the classes' probabilities, a quantity, or the logits of hazards."""

    metric: str  # "accuracy", "mae" or "c_index"
    positive: int | None = None  # of two classes
    ranks_all: bool = False  # whether more classes have an AUROC and AUPRC: those present's mean

    @property
    def headline(self) -> str:
        return self.metric if self.positive is None else "auroc"

    def report(self, y: np.ndarray, predicted: np.ndarray, weights: Any = None) -> list[Any]:
        """A site's. Those of several add up to that of their rows together."""
        weights = np.ones((len(y), 1)) if weights is None else weights
        sums = [weights.sum(axis=0), np.count_nonzero(~np.isfinite(predicted))]
        if self.metric == "mae":
            errors = y - predicted.astype("float64")
            return [*sums, np.abs(errors) @ weights, np.square(errors) @ weights]
        if self.metric == "c_index":
            keys = np.rec.fromarrays([y["time"], y["event"], survival.risk(predicted)], _RANKED)
            return [*sums, Tally.of(np.asarray(keys), weights)]
        classes = (
            range(predicted.shape[1] * self.ranks_all) if self.positive is None else [self.positive]
        )
        marks = ((c, (y == c)[:, None]) for c in classes)
        tallies = (
            Tally.of(predicted[:, c], np.hstack([weights * m, weights * ~m])) for c, m in marks
        )
        return [*sums, (predicted.argmax(axis=1) == y) @ weights, *tallies]

    def ratios(self, report: list[Any]) -> dict[str, Ratio]:
        count, unsound, first, *rest = report
        if self.metric == "mae":
            return {"mae": np.array([first, count]), "rmse": np.array([rest[0], count])}
        spoiled = np.nan if unsound else 1.0
        if self.metric == "c_index":
            pairs = survival.concordance(first.keys, first.keys["risk"], first.sums)
            return {"c_index": spoiled * np.array(pairs)}
        found = {"accuracy": np.array([first, count])}
        for name, by_class in zip(
            ("auroc", "auprc"), zip(*map(areas, rest), strict=True), strict=False
        ):
            means = np.array([value(name, one) for one in by_class])
            over_classes = np.array([np.nansum(means, axis=0), np.isfinite(means).sum(axis=0)])
            found[name] = spoiled * (over_classes if by_class[1:] else by_class[0])
        return found

    def figures(self, report: list[Any]) -> dict[str, float]:
        """For one column of weights."""
        return {name: value(name, one).item() for name, one in self.ratios(report).items()}
