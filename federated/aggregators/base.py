"""What clients upload, and its plain mean."""

from typing import Any, NamedTuple

import federated_language as fl

from federated.configured import Configured
from federated.steps.builder import Builder
from federated.trees import Tree
from federated.weights import Weights


class Upload(NamedTuple):
    """All zeros for a client that is left out."""

    pseudo_gradient: Weights
    statistics: Weights
    message: Tree


class Shares(NamedTuple):
    """What a client counts for. Each is a float placed at the clients, and 0 if it is left out."""

    one: Any
    weight: Any  # as the algorithm weights it: n_i, or 1
    size: Any
    mean_weight: Any  # over the population, and so never 0


class Aggregator(Configured):
    """A piece of a federated computation. For a rule of your own, derive from `RobustRule`."""

    def check_cohort(self, size: int) -> None:
        """Raises `InputError` if it cannot combine so many reports."""

    def _aggregate(self, build: Builder, upload: Any, shares: Shares) -> tuple[Any, dict[str, Any]]:
        """An `Upload` and any figures for the logs, all placed at the server."""
        raise NotImplementedError


class Mean(Aggregator):
    """The weighted mean. Batch statistics are always weighted by the clients' sizes."""

    def _total(self, build: Builder, value: Any) -> Any:
        return fl.federated_sum(value)

    def _aggregate(self, build: Builder, upload: Any, shares: Shares) -> tuple[Any, dict[str, Any]]:
        mean = Upload(
            fl.federated_mean(upload.pseudo_gradient, shares.weight),
            fl.federated_mean(upload.statistics, shares.size),
            fl.federated_mean(upload.message, shares.weight),
        )
        return fl.federated_zip(mean), {}
