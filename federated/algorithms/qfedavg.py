"""q-FedAvg: Li et al., "Fair Resource Allocation in Federated Learning", 2020."""

from keras import ops

from federated.algorithms.base import (
    Algorithm,
    Client,
    Cohort,
    LocalTrainer,
    Report,
    Server,
    Training,
)
from federated.trees import Tree
from federated.weights import Tensor, Weights
from tfgda.errors import check_number


class QFedAvg(Algorithm):
    """Clients on which the cloud model does worse count for more. The cloud model is scored.

    A client sends its update and F_i, its loss before training, which must not be negative.

    Args:
        q: the power of F_i by which a client counts, at least 0. At 0 this is plain averaging.
        unequal: see `Algorithm`.
    """

    extrapolates = True
    scored = "cloud"
    numeric_settings = ("q",)

    def __init__(self, q: float = 1.0, unequal: str = "plain") -> None:
        self.q = check_number("q", q)
        super().__init__(unequal)

    def train(self, client: Client, local: LocalTrainer) -> Training:
        return local.train(local.model)._replace(carry=local.loss(local.model) + 1e-10)

    def update_client(self, client: Client, training: Training) -> tuple[Tree, Tensor]:
        return (), training.carry

    def read_report(self, report: Report) -> tuple[Weights, Tensor]:
        g, loss, q = report.pseudo_gradient, report.message, ops.cast(self.q, "float32")
        curvature = q * loss ** (q - 1) * ops.divide_no_nan(g.dot(g), report.learning_rate)
        return g * loss**q, loss**q + curvature

    def update_server(self, server: Server, cohort: Cohort) -> tuple[Weights, Tree]:
        weighted, divisor = cohort.message
        return server.cloud - weighted / divisor, ()
