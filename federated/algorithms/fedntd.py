"""FedNTD: Lee et al., "Preservation of the Global Knowledge by Not-True Distillation in Federated
Learning", 2022."""

from keras import ops

from federated.algorithms.base import Algorithm, Client, Step
from federated.algorithms.distillation import distillation
from federated.training.forward import Forward
from federated.weights import Tensor, Weights
from tfgda.errors import check_number


def _not_true(forward: Forward) -> Tensor:
    """The logits, with the label's so low that it drops out of the softmax."""
    is_label = forward.labels >= ops.max(forward.labels, axis=-1, keepdims=True)
    return ops.where(is_label, -1e9, forward.logits)


class FedNTD(Algorithm):
    """Clients keep what the cloud model knows of the classes other than an example's own.

    It needs a classifier. With two classes it is FedAvg.

    Args:
        beta: the weight of the distillation, at least 0.
        tau: its temperature, above 0.
        unequal: see `Algorithm`.
    """

    numeric_settings = ("beta", "tau")

    def __init__(self, beta: float = 1.0, tau: float = 1.0, unequal: str = "weight") -> None:
        self.beta, self.tau = check_number("beta", beta), check_number("tau", tau, positive=True)
        super().__init__(unequal)

    def gradient(self, client: Client, step: Step) -> Weights:
        teacher = _not_true(step.forward(client.cloud))

        def penalty(own: Forward) -> Tensor:
            return self.beta * distillation(teacher, _not_true(own), self.tau)

        return step.gradient(step.weights, penalty=penalty)
