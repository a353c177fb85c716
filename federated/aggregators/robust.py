"""Rules that a few false reports cannot move far. All clients count alike, since sizes can lie."""

import numpy as np
from keras import ops

from federated import hooks, trees
from federated.aggregators.base import Aggregator, Combined, Shares
from federated.runtime.builder import Builder, Placed
from federated.uploads import Output, Sender, Stage, Upload
from federated.weights import Tensor
from tfgda.errors import InputError, check_count, check_number

# Keeps a whole number that a product left a hair short from being rounded down.
_NUDGE = 1e-3


def _check_minority(name: str, share: float) -> float:
    if check_number(name, share) >= 0.5:
        raise InputError(f"{name} must be below 0.5, got {share}: most clients must be honest.")
    return float(share)


def _by_row(vector: Tensor, rows: Tensor) -> Tensor:
    return ops.reshape(vector, (-1, *[1] * (len(rows.shape) - 1)))


def _mean_of(rows: Tensor, chosen: Tensor) -> Tensor:
    total = ops.sum(ops.where(_by_row(chosen, rows), rows, 0), axis=0)
    return total / ops.sum(ops.cast(chosen, rows.dtype))


def _ranks(present: Tensor) -> Tensor:
    return ops.cumsum(ops.ones_like(present, "float32")) - 1


def _trimmed_mean(reports: Upload, present: Tensor, cut: Tensor) -> Upload:
    ranks, count = _ranks(present), ops.sum(ops.cast(present, "float32"))
    kept = (ranks >= cut) & (ranks < count - cut)

    def of(rows: Tensor) -> Tensor:
        return _mean_of(ops.sort(ops.where(_by_row(present, rows), rows, np.inf), axis=0), kept)

    return trees.map_leaves(of, reports)


class RobustRule(Aggregator):
    """The base of rules that see all reports at once, and so hold them all in memory."""

    needs_each_upload = counts_alike = True

    def combine(self, reports: Upload, present: Tensor) -> Upload:
        """Each tensor of `reports` has a first axis of clients. Ignore rows not `present`."""
        raise NotImplementedError

    def _combine(self, build: Builder, upload: Placed, shares: Shares) -> Combined:
        def combine(stack: tuple[Upload, Tensor]) -> Upload:
            row = trees.map_leaves(lambda rows: rows[0], stack[0])
            return hooks.like("combine", self.combine(stack[0], stack[1] > 0), row, "one report")

        stack = build.stack(upload, shares.one)
        return build.map(combine, stack, result=upload.type_signature.member), {}


class Median(RobustRule):
    """Each coordinate's median (Yin et al., 2018)."""

    def combine(self, reports: Upload, present: Tensor) -> Upload:
        count = ops.sum(ops.cast(present, "float32"))
        return _trimmed_mean(reports, present, ops.floor((count - 1) / 2))


class TrimmedMean(RobustRule):
    """Each coordinate's mean without its extremes (Yin et al., 2018).

    Args:
        share: of the reports, rounded down, to cut at each end. A cohort often has more than
            its share of the attackers, so leave room.
    """

    def __init__(self, share: float = 0.4) -> None:
        self.share = _check_minority("share", share)

    def combine(self, reports: Upload, present: Tensor) -> Upload:
        count = ops.sum(ops.cast(present, "float32"))
        cut = ops.minimum(self.share * count + _NUDGE, (count - 1) / 2)
        return _trimmed_mean(reports, present, ops.floor(cut))


class Krum(RobustRule):
    """The mean of the reports that lie closest to their neighbours (Blanchard et al., 2017).

    Args:
        share: of the m reports, rounded down to f, that may be false. A report's score is the sum
            of its squared distances to the m − f − 2 nearest.
        keep: how many of the best to average. More than one is Multi-Krum.
    """

    def __init__(self, share: float = 0.3, keep: int = 1) -> None:
        self.share, self.keep = _check_minority("share", share), check_count("keep", keep)

    def check_cohort(self, size: int) -> None:
        if size < max(3, self.keep):
            raise InputError(
                f"{self!r} needs at least {max(3, self.keep)} reports in a round, and gets {size}. "
                "Draw more clients."
            )

    def combine(self, reports: Upload, present: Tensor) -> Upload:
        ranks, count = _ranks(present), ops.sum(ops.cast(present, "float32"))
        flat = (
            ops.cast(ops.reshape(rows, (-1, int(np.prod(rows.shape[1:])))), "float32")
            for rows in reports.pseudo_gradient.tensors
        )
        products = sum(ops.matmul(rows, ops.transpose(rows)) for rows in flat)
        itself = ops.equal(ranks[:, None], ranks)
        squares = ops.sum(ops.where(itself, products, 0), axis=1)
        distances = squares[:, None] + squares - 2 * products
        distances = ops.sort(ops.where(present & ~itself, distances, np.inf), axis=1)
        neighbours = ops.maximum(count - ops.floor(self.share * count + _NUDGE) - 2, 1)
        scores = ops.sum(ops.where(ranks < ops.minimum(neighbours, count - 1), distances, 0), 1)
        scores = ops.where(present & ~ops.isnan(scores), scores, np.inf)
        chosen = present & (ops.argsort(ops.argsort(scores)) < self.keep)
        return trees.map_leaves(lambda rows: _mean_of(rows, chosen), reports)


class NormBound(Stage):
    """Cuts each update down to a norm, before the mean or any other rule (Sun et al., 2019).

    Args:
        norm: the most that an update may have. `client_drift` in a clean run's logs suits, unless
            the algorithm scales its uploads, as FedNova does.
    """

    counts_alike = True

    def __init__(self, norm: float = 1.0) -> None:
        self.norm = check_number("norm", norm, positive=True)

    def apply(self, upload: Upload, sender: Sender) -> Output:
        return Output(upload._replace(pseudo_gradient=upload.pseudo_gradient.clipped(self.norm)))
