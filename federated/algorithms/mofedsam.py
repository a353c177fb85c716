"""MoFedSAM: from the paper of FedSAM, Qu et al., 2022."""

from federated.algorithms.base import Step
from federated.algorithms.fedcm import FedCM
from federated.algorithms.fedsam import sharp_gradient
from federated.weights import Weights
from tfgda.errors import check_number


class MoFedSAM(FedCM):
    """`FedCM` whose fresh gradient is that of `FedSAM`.

    Args:
        alpha: the weight of the fresh gradient, above 0 and up to 1.
        rho: how far uphill it is taken, at least 0.
        unequal: see `Algorithm`.
    """

    numeric_settings = ("alpha", "rho")

    def __init__(self, alpha: float = 0.1, rho: float = 0.1, unequal: str = "plain") -> None:
        super().__init__(alpha, unequal)
        self.rho = check_number("rho", rho)

    def _fresh(self, step: Step) -> Weights:
        return sharp_gradient(step, self.rho)
