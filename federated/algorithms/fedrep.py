"""FedRep: Collins et al., "Exploiting Shared Representations for Personalized Federated
Learning", 2021."""

from federated.algorithms.base import Algorithm, Client, LocalTrainer, Training
from tfgda.errors import check_count


class FedRep(Algorithm):
    """Each client keeps its own head. It trains that alone, and then the shared body alone.

    Args:
        head_epochs: of the head in a round. The body has the run's `local_epochs`.
        unequal: see `Algorithm`.
    """

    local_layers = ("head",)

    def __init__(self, head_epochs: int = 10, unequal: str = "weight") -> None:
        self.head_epochs = check_count("head_epochs", head_epochs)
        super().__init__(unequal)

    def train(self, client: Client, local: LocalTrainer) -> Training:
        head = local.train(local.model, epochs=self.head_epochs, layers="local")
        return local.train(head.model, layers="shared")
