"""FedACG: Kim, Kim and Han, "Communication-Efficient Federated Learning with Accelerated Client
Gradient", 2024."""

from federated.algorithms.base import Algorithm, Client, Cohort, Server
from federated.trees import Tree
from federated.weights import Weights
from tfgda.errors import check_number


class FedACG(Algorithm):
    """The server sends a model that looks ahead along its last step, and clients stay near it.

    Args:
        lam: how far it looks ahead, from 0 to 1.
        mu: the strength of the pull toward that model, at least 0.
        unequal: see `Algorithm`.
    """

    needs_same_model = extrapolates = True
    numeric_settings = ("lam", "mu")

    def __init__(self, lam: float = 0.85, mu: float = 0.002, unequal: str = "plain") -> None:
        self.lam, self.mu = check_number("lam", lam, 1), check_number("mu", mu)
        super().__init__(unequal)

    def correction(self, client: Client, weights: Weights) -> Weights:
        return self.mu * (weights - client.cloud)

    def update_server(self, server: Server, cohort: Cohort) -> tuple[Weights, Tree]:
        return cohort.aggregate + self.lam * (cohort.aggregate - server.aggregate), ()
