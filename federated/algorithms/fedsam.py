"""FedSAM: Qu et al., "Generalized Federated Learning via Sharpness Aware Minimization", 2022."""

from federated.algorithms.base import Algorithm, Client, Step
from federated.weights import Weights
from tfgda.errors import check_number


def sharp_gradient(step: Step, rho: float) -> Weights:
    """S(w): the gradient after an ascent of length `rho`, on the same batch."""
    return step.gradient(step.weights + rho * step.gradient(step.weights).unit())


class FedSAM(Algorithm):
    """Clients seek flat minima, by taking each gradient a little way uphill.

    Args:
        rho: how far uphill, at least 0.
        unequal: see `Algorithm`.
    """

    numeric_settings = ("rho",)

    def __init__(self, rho: float = 0.1, unequal: str = "plain") -> None:
        self.rho = check_number("rho", rho)
        super().__init__(unequal)

    def gradient(self, client: Client, step: Step) -> Weights:
        return sharp_gradient(step, self.rho)
