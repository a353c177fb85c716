"""Tells that a run has diverged, and takes it back to weights that are of use."""

import math
from collections.abc import Sequence

from federated.evaluation.scoring import Scorer
from federated.execution.federation import Federation, Logs
from federated.training.model import ModelWeights

# Weights that have grown by so much, and do worse than at the start, are on their way to overflow.
_BLOWN_UP = 100


class Watch:
    """Keeps the weights from which the round of the lowest training loss started.

    Without a loss, as under privacy, they are those with which the latest fit began.
    """

    def __init__(self, federation: Federation, scorer: Scorer) -> None:
        self._federation, self._scorer = federation, scorer
        self.start_anew()

    def start_anew(self) -> None:
        """From the run's present weights."""
        self._origin = self._best = self._latest = self._federation.weights()
        self._lowest = math.inf

    def before_fit(self) -> None:
        if self._lowest == math.inf:
            self._best = self._federation.weights()

    def before_rounds(self) -> None:
        self._latest = self._federation.weights()

    def after_rounds(self, rounds: Sequence[Logs]) -> None:
        if rounds[0].get("loss", math.nan) < self._lowest:
            self._lowest, self._best = rounds[0]["loss"], self._latest

    def _has_grown(self, weights: ModelWeights) -> bool:
        now, first = (float(one.trainable.norm()) for one in (weights, self._origin))
        return not now <= _BLOWN_UP * max(first, 1)

    @property
    def _is_blind(self) -> bool:
        """The clients' rows are elsewhere, or under privacy a look would show in the model."""
        return bool(self._federation.run.privacy or self._federation.population.executor)

    def _is_blown_up(self, weights: ModelWeights) -> bool:
        if self._is_blind or not self._has_grown(weights):
            return False
        now, first = self._scorer.training_losses([weights, self._origin])
        return not now <= first + abs(first)

    def has_diverged(self, *, ending: bool) -> bool:
        """A fit that is `ending` has no later rounds in which to recover, or to fail for good."""
        ledger = self._federation.ledger
        if ledger.diverged or not ending:
            return ledger.diverged
        never_stepped = ledger.counts.failures and not ledger.counts.last_good_round
        return bool(never_stepped) or self._is_blown_up(self._federation.weights())

    def rewind(self) -> None:
        if self._has_grown(self._best) if self._is_blind else self._is_blown_up(self._best):
            self._best, self._lowest = self._origin, math.inf
        self._federation.start_over(self._best)
        self._federation.publish()
