"""FedCM: Xu et al., "FedCM: Federated Learning with Client-level Momentum", 2021."""

from typing import ClassVar

from keras import ops

from federated.algorithms.base import Algorithm, Client, Cohort, Server, Setup, Step
from federated.weights import Weights
from tfgda.errors import InputError, check_number


class FedCM(Algorithm):
    """Clients blend their gradient with D, the mean step of the round before.

    D is the server's state. It travels with the model, which doubles the download.

    Args:
        alpha: the weight of the fresh gradient, above 0. At 1 this is plain averaging.
        unequal: see `Algorithm`.
    """

    numeric_settings: ClassVar[tuple[str, ...]] = ("alpha",)

    def __init__(self, alpha: float = 0.1, unequal: str = "plain") -> None:
        self.alpha = check_number("alpha", alpha, 1, positive=True)
        super().__init__(unequal)

    def check(self, setup: Setup) -> None:
        if not setup.plain_sgd:
            raise InputError(
                f"{type(self).__name__} reads gradients off the clients' models, which holds only "
                "for SGD without momentum. Use that optimizer, or FedAvgM."
            )

    def initial_server_state(self, zeros: Weights) -> Weights:
        return zeros

    def broadcast(self, server: Server) -> Weights:
        return server.state

    def gradient(self, client: Client, step: Step) -> Weights:
        return self.alpha * self._fresh(step) + (1 - self.alpha) * client.broadcast

    def _fresh(self, step: Step) -> Weights:
        return step.gradient(step.weights)

    def update_server(self, server: Server, cohort: Cohort) -> tuple[Weights, Weights]:
        return cohort.aggregate, cohort.pseudo_gradient * ops.divide_no_nan(1.0, cohort.total_rate)
