"""MOON: Li, He and Song, "Model-Contrastive Federated Learning", 2021."""

from keras import ops

from federated.algorithms.base import Algorithm, Client, ClientModel, Step, Training
from federated.training.forward import Forward
from federated.trees import Tree
from federated.weights import Tensor, Weights
from tfgda.errors import check_number


def _cosine(a: Tensor, b: Tensor) -> Tensor:
    a, b = (v * ops.rsqrt(ops.sum(v * v, axis=-1, keepdims=True) + 1e-16) for v in (a, b))
    return ops.sum(a * b, axis=-1)


class MOON(Algorithm):
    """A client's features are drawn to the cloud model's, and away from its own last model's.

    That model is the client's state. The features are the input of the head.

    Args:
        mu: the weight of the contrastive loss, at least 0.
        tau: its temperature, above 0.
        unequal: see `Algorithm`.
    """

    numeric_settings = ("mu", "tau")

    def __init__(self, mu: float = 1.0, tau: float = 0.5, unequal: str = "weight") -> None:
        self.mu, self.tau = check_number("mu", mu), check_number("tau", tau, positive=True)
        super().__init__(unequal)

    def client_state_from(self, model: ClientModel) -> Weights:
        return model.weights

    def gradient(self, client: Client, step: Step) -> Weights:
        shared, last = step.forward(client.cloud).features, step.forward(client.state).features

        def contrast(own: Forward) -> Tensor:
            gap = _cosine(own.features, last) - _cosine(own.features, shared)
            return self.mu * ops.softplus(gap / self.tau)

        return step.gradient(step.weights, penalty=contrast)

    def update_client(self, client: Client, training: Training) -> tuple[Weights, Tree]:
        return client.cloud - training.pseudo_gradient, ()
