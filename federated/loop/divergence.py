"""Tells that a run has diverged, and takes it back to weights that are of use."""

import math
from collections.abc import Iterable, Sequence

from federated.loop.federation import Federation, Logs

# By so much both the loss and the weights have grown, in a run that ends before they overflow.
_BLOWN_UP = 100


class Watch:
    """Keeps the weights from which the round of the lowest training loss started.

    Without a loss, as under privacy, they are those with which the fit began.

    Args:
        federation: at the start of a fit.
        earlier: the logs of the rounds before its checkpoint, if it resumes.
    """

    def __init__(self, federation: Federation, earlier: Iterable[Logs]) -> None:
        self._federation = federation
        self._finite = [logs for logs in earlier if math.isfinite(logs.get("loss", math.nan))]
        self._lowest = min((logs["loss"] for logs in self._finite), default=math.inf)
        self.before_rounds()
        # A run may have been on its way out when it was saved.
        is_suspect = self._finite and self._finite[-1]["loss"] > self._finite[0]["loss"]
        self._weights = federation.start if is_suspect else self._latest

    def before_rounds(self) -> None:
        self._latest = self._federation.weights("aggregate")

    def after_rounds(self, rounds: Sequence[Logs]) -> None:
        if rounds[0].get("loss", math.nan) < self._lowest:
            self._lowest, self._weights = rounds[0]["loss"], self._latest
        finite = [logs for logs in rounds if math.isfinite(logs.get("loss", math.nan))]
        ends = self._finite + finite
        self._finite = ends[:1] + ends[-1:]

    def has_diverged(self, *, ending: bool) -> bool:
        """A fit that is `ending` has no later rounds in which to recover, or to fail for good."""
        ledger = self._federation.ledger
        if ledger.diverged or not ending:
            return ledger.diverged
        if ledger.counts.failures and not ledger.counts.last_good_round:
            return True
        return bool(self._finite) and (
            self._finite[-1]["loss"] > _BLOWN_UP * abs(self._finite[0]["loss"])
            and self._finite[-1]["cloud_norm"]
            > _BLOWN_UP * max(float(self._weights.trainable.norm()), 1)
        )

    def rewind(self) -> None:
        self._federation.start_over(self._weights)
        self._federation.publish()
