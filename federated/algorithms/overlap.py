"""Overlap-Local-SGD: Wang, Liang and Joshi, "Overlap Local-SGD: An Algorithmic Approach to Hide
Communication Delays in Distributed SGD", 2020."""

from federated.algorithms.base import Client, Training
from federated.algorithms.own_model import OwnModel, Replica
from federated.trees import Tree
from federated.weights import Weights
from tfgda.errors import check_number


class OverlapLocalSGD(OwnModel):
    """After its steps a client moves toward z, the mean of the round before.

    So z can be formed while the clients compute.

    Args:
        alpha: how far it moves, above 0 and below 1. At 1 it would discard its steps.
    """

    numeric_settings = ("alpha",)
    overlaps_communication = needs_same_model = True

    def __init__(self, alpha: float = 0.6) -> None:
        self.alpha = check_number("alpha", alpha, 0.99, positive=True)

    def _pulled(self, client: Client, training: Training) -> Weights:
        x = self.starting_weights(client) - training.pseudo_gradient
        return x - self.alpha * (x - client.cloud)

    def update_client(self, client: Client, training: Training) -> tuple[Replica, Tree]:
        return Replica(self._pulled(client, training)), ()

    def client_upload(self, client: Client, training: Training) -> Weights:
        return client.cloud - self._pulled(client, training)
