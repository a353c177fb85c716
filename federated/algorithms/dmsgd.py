"""Decentralized momentum SGD (Yu, Jin and Yang, 2019), on the graphs of Ying et al.,
"Exponential Graph is Provably Efficient for Decentralized Deep Training", 2021."""

import numpy as np

from federated.algorithms.base import Client, Training
from federated.algorithms.own_model import OwnModel, Replica
from federated.trees import Tree
from federated.weights import Weights
from tfgda.errors import InputError, check_choice, check_number


class DmSGD(OwnModel):
    """No server: each client steps with momentum, then averages model and momentum with its peers.

    The model that is scored is the mean of all clients', which none of them sees.

    Args:
        graph: "ring"; "exponential", the peers 1, 2, 4, ... places on; or "one_peer", which
            takes those in turn.
        momentum: at 0, only models travel.
    """

    needs_fixed_population = True

    def __init__(self, graph: str = "exponential", momentum: float = 0.9) -> None:
        self.graph = check_choice("graph", graph, ("ring", "exponential", "one_peer"))
        self.momentum = check_number("momentum", momentum, 0.999)

    def check_cohort(self, size: int, population: int) -> None:
        if size < population:
            raise InputError(
                f"Gossip needs all {population:,} clients in every round, and gets {size:,}. "
                f"Set clients_per_round to {population}."
            )

    def mixing(self, clients: int) -> np.ndarray:
        hops = [2**power for power in range((clients - 1).bit_length())]
        turns = {"ring": [[1, -1]], "exponential": [hops], "one_peer": [[hop] for hop in hops]}
        weights = np.zeros((max(1, len(turns[self.graph])), clients))
        weights[:, 0] = 1
        for row, peers in zip(weights, turns[self.graph], strict=False):
            row[np.array(peers, int) % clients] = 1
        return weights / weights.sum(axis=1, keepdims=True)

    def initial_client_state(self, zeros: Weights) -> Replica:
        return Replica(zeros, started=0.0, more=zeros if self.momentum else ())

    def _stepped(self, client: Client, training: Training) -> Replica:
        step = training.pseudo_gradient
        if self.momentum:
            step = self.momentum * client.state.more + step
        return Replica(self.starting_weights(client) - step, more=step if self.momentum else ())

    def update_client(self, client: Client, training: Training) -> tuple[Replica, Tree]:
        return self._stepped(client, training), ()

    def client_upload(self, client: Client, training: Training) -> Weights:
        return client.cloud - self._stepped(client, training).x
