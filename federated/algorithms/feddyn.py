"""FedDyn: Acar et al., "Federated Learning Based on Dynamic Regularization", 2021."""

from typing import ClassVar

from federated.algorithms.base import Algorithm, Client, Cohort, Server, Training
from federated.trees import Tree
from federated.weights import Weights
from tfgda.errors import check_number


def dynamic_step(h: Weights, mean: Weights, cohort: Cohort) -> tuple[Weights, Weights]:
    """FedDyn's server: the next θ and h, given the `mean` of the cohort's pseudo-gradients."""
    h = h + cohort.share * mean
    return cohort.aggregate - h, h


class FedDyn(Algorithm):
    """Clients and server each correct their steps by the sum of their past pseudo-gradients.

    The server's state is h and a client's is h_i.

    Args:
        mu: the strength of the clients' regularizer, at least 0.
        unequal: see `Algorithm`.
    """

    needs_fixed_population = extrapolates = True
    numeric_settings: ClassVar[tuple[str, ...]] = ("mu",)

    def __init__(self, mu: float = 0.02, unequal: str = "weight") -> None:
        self.mu = check_number("mu", mu)
        super().__init__(unequal)

    def initial_server_state(self, zeros: Weights) -> Weights:
        return zeros

    def initial_client_state(self, zeros: Weights) -> Weights:
        return zeros

    def correction(self, client: Client, weights: Weights) -> Weights:
        r = self.ratio(client.mean_size, client.size)
        return r * (self.mu * (weights - client.cloud) - client.state)

    def update_client(self, client: Client, training: Training) -> tuple[Weights, Tree]:
        return client.state + self.mu * training.pseudo_gradient, ()

    def update_server(self, server: Server, cohort: Cohort) -> tuple[Weights, Weights]:
        return dynamic_step(server.state, cohort.pseudo_gradient, cohort)
