"""The stage that combines a cohort's uploads, and the plain mean."""

from typing import NamedTuple

import federated_language as fl

from federated.runtime.builder import Builder, Placed
from federated.uploads import Stage, Upload


class Shares(NamedTuple):
    """What a client counts for. Each is a float placed at the clients, and 0 if it is left out."""

    one: Placed
    weight: Placed  # as the algorithm weights it: n_i, or 1
    size: Placed
    mean_weight: Placed  # over the population, and so never 0


#: An `Upload` and any figures for the logs, all placed at the server.
Combined = tuple[Placed, dict[str, Placed]]


class Aggregator(Stage):
    """A stage that also combines the uploads. Derive your own from `RobustRule` or `Stage`."""

    def _combine(self, build: Builder, upload: Placed, shares: Shares) -> Combined:
        raise NotImplementedError


class Mean(Aggregator):
    """The weighted mean. Batch statistics are weighted by the clients' sizes."""

    keeps_mean = True

    def _total(self, build: Builder, value: Placed) -> Placed:
        return fl.federated_sum(value)

    def _combine(self, build: Builder, upload: Placed, shares: Shares) -> Combined:
        mean = Upload(
            fl.federated_mean(upload.pseudo_gradient, shares.weight),
            fl.federated_mean(upload.statistics, shares.size),
            fl.federated_mean(upload.message, shares.weight),
        )
        return fl.federated_zip(mean), {}
