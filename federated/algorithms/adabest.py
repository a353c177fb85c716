"""AdaBest: Varno et al., "AdaBest: Minimizing Client Drift in Federated Learning via Adaptive
Bias Estimation", 2022; Algorithm 3 of Varno's thesis."""

import copy
from typing import NamedTuple

from keras import ops

from federated.algorithms import adabest_defaults as defaults
from federated.algorithms.base import Algorithm, Client, Cohort, Server, Setup, Training
from federated.trees import Tree
from federated.weights import Scalar, Weights
from tfgda.errors import check_number


class Memory(NamedTuple):
    h: Weights  # h_i, the client's estimate of its own gradient
    last_round: Scalar  # t'_i


class AdaBest(Algorithm):
    """Corrects client drift with estimates that fade, and needs no count of the clients.

    >>> AdaBest(mu=0.02, beta=0.96)
    AdaBest(mu=0.02, beta=0.96, unequal='weight')

    Args:
        mu: the weight of a new pseudo-gradient in h_i, at least 0. By default 0.02, or without a
            `beta` as much of that as the client's steps bear.
        beta: how much of the past the server's h keeps, from 0 to 1. The thesis takes 0.96
            when 10% of the clients train in a round, 0.98 for all, and 0.2 to 0.6 for 1%.
            "auto" sets it anew in each round. The default does too, and holds it lower for small
            cohorts and for clients with momentum. The manual has the rules.
        unequal: see `Algorithm`.
    """

    needs_same_model = extrapolates = True
    numeric_settings = ("mu", "beta")
    _plain_sgd = True

    def __init__(
        self, mu: float | None = None, beta: float | str | None = None, unequal: str = "weight"
    ) -> None:
        mu = defaults.THESIS_MU if mu is None and beta is not None else mu
        self.mu = None if mu is None else check_number("mu", mu)
        name = 'beta, unless "auto",' if isinstance(beta, str) else "beta"
        self.beta = beta if beta in ("auto", None) else check_number(name, beta, maximum=1)
        super().__init__(unequal)

    def _suited_to(self, setup: Setup) -> "AdaBest":
        if setup.plain_sgd == self._plain_sgd or self.beta is not None:
            return self
        suited = copy.copy(self)
        suited._plain_sgd = setup.plain_sgd
        return suited

    def initial_server_state(self, zeros: Weights) -> Weights:
        return zeros

    def initial_client_state(self, zeros: Weights) -> Memory:
        return Memory(h=zeros, last_round=0.0)

    def correction(self, client: Client, weights: Weights) -> Weights:
        return -self.ratio(client.running_mean_size, client.size) * client.state.h

    def update_client(self, client: Client, training: Training) -> tuple[Memory, Tree]:
        h_i, last_round = client.state
        mu: Scalar | None = self.mu
        age = client.round - last_round
        if mu is None:
            # Unless h_i fades between successive rounds too, it grows until it stops the client.
            mu, age = defaults.safe_mu(training, self._plain_sgd), age + 1
        h_i = h_i / age + mu * training.pseudo_gradient
        return Memory(h_i, client.round), ()

    def update_server(self, server: Server, cohort: Cohort) -> tuple[Weights, Weights]:
        step = server.aggregate - cohort.aggregate
        beta: Scalar | str | None = self.beta
        if isinstance(beta, str | None):
            beta = defaults.automatic_beta(step, cohort, server.round)
        if self.beta is None:
            beta = ops.minimum(beta, defaults.safe_beta(cohort, self._plain_sgd))
        h = beta * step
        return cohort.aggregate - h, h
