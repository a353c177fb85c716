"""FedGMT: Li et al., "One Arrow, Two Hawks: Sharpness-aware Minimization for Federated Learning
via Global Model Trajectory", 2025, as the authors' program has it."""

from typing import NamedTuple

from federated.algorithms.base import (
    Algorithm,
    Client,
    ClientModel,
    Cohort,
    Report,
    Server,
    Step,
    Training,
)
from federated.algorithms.distillation import distillation
from federated.algorithms.feddyn import dynamic_step
from federated.training.forward import Forward
from federated.trees import Tree
from federated.weights import Tensor, Weights
from tfgda.errors import check_number


class Trajectory(NamedTuple):
    h: Weights
    ema: Weights  # E, the moving average of the cloud models


class FedGMT(Algorithm):
    """Clients also learn from a moving average of the cloud models. The cloud model is scored.

    The average travels with the model, which doubles the download. It needs a classifier.

    Args:
        mu: the weight of a pseudo-gradient in a client's h_i, at least 0.
        gamma: the weight of the distillation, at least 0.
        tau: its temperature, above 0.
        alpha: how much of the average is kept in each round, from 0 to 1.
        unequal: see `Algorithm`. The server's h counts all clients alike in any case.
    """

    needs_fixed_population = extrapolates = True
    scored = "cloud"
    numeric_settings = ("mu", "gamma", "tau", "alpha")

    def __init__(
        self,
        mu: float = 0.1,
        gamma: float = 1.0,
        tau: float = 3.0,
        alpha: float = 0.95,
        unequal: str = "weight",
    ) -> None:
        self.mu, self.gamma = check_number("mu", mu), check_number("gamma", gamma)
        self.tau = check_number("tau", tau, positive=True)
        self.alpha = check_number("alpha", alpha, 1)
        super().__init__(unequal)

    def server_state_from(self, model: ClientModel) -> Trajectory:
        return Trajectory(h=0 * model.weights, ema=model.weights)

    def initial_client_state(self, zeros: Weights) -> Weights:
        return zeros

    def broadcast(self, server: Server) -> Weights:
        return server.state.ema

    def gradient(self, client: Client, step: Step) -> Weights:
        teacher = step.forward(client.broadcast).logits

        def penalty(own: Forward) -> Tensor:
            return self.gamma * distillation(teacher, own.logits, self.tau)

        r = self.ratio(client.mean_size, client.size)
        return step.gradient(step.weights, penalty=penalty) - r * client.state

    def update_client(self, client: Client, training: Training) -> tuple[Weights, Tree]:
        return client.state + self.mu * training.pseudo_gradient, ()

    def read_report(self, report: Report) -> Weights:
        # Undoes the weighting by size: the cohort's share times the mean of these is Σ g_i / N.
        return report.pseudo_gradient * (report.mean_size / report.size if self.by_size else 1.0)

    def update_server(self, server: Server, cohort: Cohort) -> tuple[Weights, Trajectory]:
        cloud, h = dynamic_step(server.state.h, cohort.message, cohort)
        return cloud, Trajectory(h, self.alpha * server.state.ema + (1 - self.alpha) * cloud)

    def figures(self, server: Server) -> dict[str, Tensor]:
        return {"h_norm": server.state.h.norm()}
