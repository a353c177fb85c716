"""FedSMOO: Sun et al., "Dynamic Regularized Sharpness Aware Minimization in Federated Learning",
2023, as the authors' program has it."""

from typing import NamedTuple

from federated.algorithms.base import (
    Algorithm,
    Client,
    Cohort,
    LocalTrainer,
    Server,
    Step,
    Training,
)
from federated.algorithms.feddyn import dynamic_step
from federated.weights import Tensor, Weights
from tfgda.errors import check_number


class Duals(NamedTuple):
    h: Weights  # FedDyn's h_i, or its h at the server
    ascent: Weights  # u_i, or s at the server


class FedSMOO(Algorithm):
    """`FedSpeed` whose clients also agree on which way is uphill. The cloud model is scored.

    That direction travels with the model, which doubles the traffic.

    Args:
        mu: the strength of the clients' regularizer, at least 0.
        rho: how far uphill the gradient is taken, at least 0.
        unequal: see `Algorithm`.
    """

    needs_fixed_population = extrapolates = True
    scored = "cloud"
    numeric_settings = ("mu", "rho")

    def __init__(self, mu: float = 0.1, rho: float = 0.1, unequal: str = "plain") -> None:
        self.mu, self.rho = check_number("mu", mu), check_number("rho", rho)
        super().__init__(unequal)

    def initial_server_state(self, zeros: Weights) -> Duals:
        return Duals(zeros, zeros)

    def initial_client_state(self, zeros: Weights) -> Duals:
        return Duals(zeros, zeros)

    def broadcast(self, server: Server) -> Weights:
        return server.state.ascent

    def train(self, client: Client, local: LocalTrainer) -> Training:
        return local.train(local.model, carry=client.state.ascent)

    def gradient(self, client: Client, step: Step) -> Weights:
        w, u_i, s = step.weights, step.carry, client.broadcast
        e = self.rho * (step.gradient(w) - u_i - s).unit()
        step.carry = u_i + e - s
        r = self.ratio(client.mean_size, client.size)
        return step.gradient(w + e) + r * (self.mu * (w - client.cloud) - client.state.h)

    def update_client(self, client: Client, training: Training) -> tuple[Duals, Weights]:
        u_i = training.carry
        return Duals(client.state.h + self.mu * training.pseudo_gradient, u_i), u_i

    def update_server(self, server: Server, cohort: Cohort) -> tuple[Weights, Duals]:
        cloud, h = dynamic_step(server.state.h, cohort.pseudo_gradient, cohort)
        return cloud, Duals(h, self.rho * cohort.message.unit())

    def figures(self, server: Server) -> dict[str, Tensor]:
        return {"h_norm": server.state.h.norm()}
