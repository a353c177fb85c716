"""AdaBest: Varno et al., "AdaBest: Minimizing Client Drift in Federated Learning via Adaptive
Bias Estimation", 2022; Algorithm 3 of Varno's thesis."""

from typing import NamedTuple

from federated.algorithms import automatic_beta
from federated.algorithms.base import Algorithm, Client, Cohort, Server, Training
from federated.trees import Tree
from federated.weights import Tensor, Weights
from tfgda.errors import check_number


class Memory(NamedTuple):
    h: Weights  # h_i, the client's estimate of its own gradient
    last_round: Tensor  # t'_i


class AdaBest(Algorithm):
    """Corrects client drift with estimates that fade, and needs no count of the clients.

    >>> AdaBest(mu=0.02, beta=0.96)
    AdaBest(mu=0.02, beta=0.96, unequal='weight')

    Args:
        mu: the weight of a new pseudo-gradient in h_i, at least 0.
        beta: how much of the past the server's h keeps, from 0 to 1. The thesis takes 0.96
            when 10% of the clients train in a round, 0.98 for all, and 0.2 to 0.6 for 1%.
            "auto" sets it anew in each round; see docs/algorithms.md.
        unequal: "weight" or "rescale"; see `Algorithm`.
    """

    numeric_settings = ("mu", "beta")

    def __init__(self, mu: float = 0.02, beta: float | str = 0.96, unequal: str = "weight") -> None:
        self.mu = check_number("mu", mu)
        name = 'beta, unless "auto",' if isinstance(beta, str) else "beta"
        self.beta = beta if beta == "auto" else check_number(name, beta, maximum=1)
        super().__init__(unequal)

    def initial_server_state(self, zeros: Weights) -> Weights:
        return zeros

    def initial_client_state(self, zeros: Weights) -> Memory:
        return Memory(h=zeros, last_round=0.0)

    def correction(self, client: Client, weights: Weights) -> Weights:
        return -self.ratio(client.running_mean_size, client.size) * client.state.h

    def update_client(self, client: Client, training: Training) -> tuple[Memory, Tree]:
        h_i, last_round = client.state
        h_i = h_i / (client.round - last_round) + self.mu * training.pseudo_gradient
        return Memory(h_i, client.round), ()

    def update_server(self, server: Server, cohort: Cohort) -> tuple[Weights, Weights]:
        step = server.aggregate - cohort.aggregate
        automatic = isinstance(self.beta, str)
        beta = automatic_beta.of(step, cohort, server.round) if automatic else self.beta
        h = beta * step
        return cohort.aggregate - h, h
