"""Ditto: Li et al., "Ditto: Fair and Robust Federated Learning Through Personalization", 2021."""

from federated.algorithms.base import (
    Algorithm,
    Client,
    ClientModel,
    LocalTrainer,
    Step,
    Training,
)
from federated.trees import Tree
from federated.weights import Weights
from tfgda.errors import check_count, check_number


class Ditto(Algorithm):
    """Beside FedAvg, each client trains a personal model, which is pulled toward the cloud model.

    That model is the client's state. It scores the client, and is never sent.

    Args:
        lam: the strength of the pull, at least 0.
        personal_epochs: of the personal model in a round. By default as many as the shared one's.
        unequal: see `Algorithm`.
    """

    numeric_settings = ("lam",)

    def __init__(
        self, lam: float = 1.0, personal_epochs: int | None = None, unequal: str = "weight"
    ) -> None:
        self.lam, self.personal_epochs = check_number("lam", lam), personal_epochs
        if personal_epochs is not None:
            self.personal_epochs = check_count("personal_epochs", personal_epochs)
        super().__init__(unequal)

    def client_state_from(self, model: ClientModel) -> ClientModel:
        return model

    def train(self, client: Client, local: LocalTrainer) -> Training:
        def pulled(step: Step) -> Weights:
            return step.gradient(step.weights) + self.lam * (step.weights - client.cloud)

        shared = local.train(local.model)
        personal = local.train(client.state, pulled, epochs=self.personal_epochs)
        return shared._replace(carry=personal.model)

    def update_client(self, client: Client, training: Training) -> tuple[ClientModel, Tree]:
        return training.carry, ()

    def personal_model(self, client: Client, local: LocalTrainer) -> ClientModel:
        return client.state
