"""Clients average their states with their peers'.

The language has no messages between clients, so all states pass through the server, and each
client weights those of its peers. `bytes_up` and `bytes_down` count the graph's edges.
"""

from collections.abc import Hashable, Mapping

import federated_language as fl
import numpy as np
from keras import ops

from federated import trees
from federated.algorithms.base import Algorithm, gossips
from federated.round.messages import ClientState
from federated.runtime.builder import Builder, Placed
from federated.scheduling.ledger import ClientConfig
from federated.trees import Tree
from federated.weights import Tensor, Weights
from tfgda.errors import InputError

# The work of a round grows with their square.
_MOST_CLIENTS = 2048


class Gossip:
    """`mixing` is what `Algorithm.mixing` returned."""

    def __init__(self, mixing: np.ndarray) -> None:
        self._mixing = np.asarray(mixing, "float32")
        if self._mixing.ndim != 2 or not np.allclose(self._mixing.sum(axis=1), 1, atol=1e-4):
            raise InputError("mixing must return a matrix whose rows each add up to 1.")
        self.peers = np.count_nonzero(self._mixing[:, 1:]) / len(self._mixing)

    def exchange(
        self, build: Builder, round_: Placed, states: Placed, configs: Placed, good: Placed
    ) -> Placed:
        """The clients' states afterwards. All arguments are placed at the clients."""
        everyone = build.stack(states.algorithm, configs.assignment.position, good)
        placed = fl.federated_broadcast(everyone), round_, states, configs
        return build.map(self._mix, *placed, result=states.type_signature.member)

    def _mix(
        self, everyone: Tree, round_: Tensor, own: ClientState, config: ClientConfig
    ) -> ClientState:
        """What a peer that failed would have weighed falls to the client itself."""
        states, positions, present = everyone
        turns, clients = self._mixing.shape
        row = ops.take(self._mixing, (ops.cast(round_, "int32") - 1) % turns, axis=0)
        hops = (positions - config.assignment.position) % clients
        shares = ops.where(present & (hops > 0), ops.take(row, hops), 0)

        def mixed(mine: Tensor, rows: Tensor) -> Tensor:
            weights = ops.cast(shares, mine.dtype)
            return (1 - ops.sum(weights)) * mine + ops.tensordot(weights, rows, 1)

        return own._replace(algorithm=trees.map_leaves(mixed, own.algorithm, states))


def of(algorithm: Algorithm, sizes: Mapping[Hashable, int], statistics: Weights) -> Gossip | None:
    if not gossips(algorithm):
        return None
    if len(sizes) > _MOST_CLIENTS or not all(sizes.values()):
        raise InputError(
            f"Gossip takes up to {_MOST_CLIENTS:,} clients, each with data. Drop some."
        )
    if statistics.tensors:
        raise InputError(
            "Gossip has no server to average batch statistics. Make BatchNormalization a local "
            "layer, or use group normalization."
        )
    return Gossip(algorithm.mixing(len(sizes)))
