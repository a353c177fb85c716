"""FedSpeed: Sun et al., "FedSpeed: Larger Local Interval, Less Communication Round, and Higher
Generalization Accuracy", 2023, as the authors' program has it."""

from federated.algorithms.base import Client, Step
from federated.algorithms.feddyn import FedDyn
from federated.algorithms.fedsam import sharp_gradient
from federated.weights import Weights
from tfgda.errors import check_number


class FedSpeed(FedDyn):
    """`FedDyn` with the gradient of `FedSAM`. The cloud model is scored.

    Args:
        mu: the strength of the clients' regularizer, at least 0.
        rho: how far uphill the gradient is taken, at least 0.
        unequal: see `Algorithm`.
    """

    scored = "cloud"
    numeric_settings = ("mu", "rho")

    def __init__(self, mu: float = 0.1, rho: float = 0.1, unequal: str = "plain") -> None:
        super().__init__(mu, unequal)
        self.rho = check_number("rho", rho)

    def gradient(self, client: Client, step: Step) -> Weights:
        return sharp_gradient(step, self.rho) + self.correction(client, step.weights)
