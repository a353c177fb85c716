"""FedLC: Zhang et al., "Federated Learning with Label Distribution Skew via Logits Calibration",
2022."""

from keras import ops

from federated.algorithms.base import Algorithm, Client, LocalTrainer, Training
from federated.training.forward import Forward
from federated.weights import Tensor
from tfgda.errors import check_number


class FedLC(Algorithm):
    """Clients train with lowered logits for the classes of which they hold few examples.

    It needs a classifier. Scores and logs are of the raw logits.

    Args:
        tau: how much they are lowered, at least 0.
        unequal: see `Algorithm`.
    """

    numeric_settings = ("tau",)

    def __init__(self, tau: float = 1.0, unequal: str = "weight") -> None:
        self.tau = check_number("tau", tau)
        super().__init__(unequal)

    def train(self, client: Client, local: LocalTrainer) -> Training:
        counts = local.sum(lambda forward: forward.labels)
        margins = self.tau * ops.maximum(counts, 1e-8) ** -0.25

        def calibrated(own: Forward) -> Tensor:
            return -ops.sum(own.labels * ops.log_softmax(own.logits - margins), axis=-1)

        return local.train(local.model, lambda step: step.gradient(step.weights, loss=calibrated))
