"""The base of algorithms whose clients go on from their own models, and not from the server's."""

from typing import NamedTuple

from federated.algorithms.base import Algorithm, Client
from federated.trees import Tree
from federated.weights import Scalar, Weights


class Replica(NamedTuple):
    x: Weights  # x_i
    started: Scalar = 1.0
    more: Tree = ()


class OwnModel(Algorithm):
    """All clients count alike. One that has not trained yet starts from the cloud model."""

    def __init__(self) -> None:
        """It has no `unequal`."""

    @property
    def by_size(self) -> bool:
        return False

    def initial_client_state(self, zeros: Weights) -> Replica:
        return Replica(zeros, started=0.0)

    def starting_weights(self, client: Client) -> Weights:
        x, started, _ = client.state
        return x.where(started > 0, client.cloud)
