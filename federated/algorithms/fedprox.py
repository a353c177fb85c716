"""FedProx: Li et al., "Federated Optimization in Heterogeneous Networks", 2020."""

from federated.algorithms.base import Client
from federated.algorithms.fedavg import FedAvg
from federated.weights import Weights
from tfgda.errors import check_number


class FedProx(FedAvg):
    """FedAvg whose clients are pulled toward the cloud model.

    Args:
        mu: the strength of the pull, at least 0.
        unequal: as for `FedAvg`.
    """

    numeric_settings = ("mu",)

    def __init__(self, mu: float = 0.02, unequal: str = "weight") -> None:
        self.mu = check_number("mu", mu)
        super().__init__(unequal)

    def correction(self, client: Client, weights: Weights) -> Weights:
        return self.mu * (weights - client.cloud)
