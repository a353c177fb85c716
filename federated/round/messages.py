"""The values that pass between the server and the clients in a round."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from keras import ops

from federated import trees
from federated.training.local_layers import ModelState
from federated.trees import Tree
from federated.weights import Tensor, Weights


class ServerState(NamedTuple):
    round: Tensor  # how many are done
    cloud: Weights
    aggregate: Weights
    statistics: Weights
    algorithm: Tree
    optimizer: Tree = ()
    stages: Tree = ()  # what each stage of the uploads keeps
    history: Tree = ()  # the latest rounds' downloads, where clients may be behind
    average: Tree = ()  # a `ModelState`: the running average of the aggregates and statistics

    def model(self, which: str) -> ModelState:
        """One of `SCORED`, with the batch statistics that belong to it."""
        if which == "average":
            return self.average
        return ModelState(getattr(self, which), self.statistics)


class ClientState(NamedTuple):
    algorithm: Tree
    model: ModelState | None  # its latest shared weights, if kept
    local: ModelState  # of its local layers
    stages: Tree = ()  # what each stage of its upload keeps


class Download(NamedTuple):
    cloud: Weights
    statistics: Weights
    broadcast: Tree


class Tally(NamedTuple):
    """A client's bookkeeping, which the server sums."""

    clients: Tensor
    weight: Tensor
    size: Tensor
    weighted_rate: Tensor
    drift: Tensor
    metrics: tuple[Tensor, ...]


class Result(NamedTuple):
    state: ServerState
    client_states: list[ClientState]
    reported: list[Tensor]  # false for a client that was left out
    metrics: dict[str, Tensor]


class ResultWithUpdates(NamedTuple):
    """A `Result`, and what diagnostics need."""

    state: ServerState
    client_states: list[ClientState]
    reported: list[Tensor]
    metrics: dict[str, Tensor]
    updates: list[Weights]


def select(condition: Tensor, chosen: Tree, otherwise: Tree = None) -> Tree:
    """`chosen` if `condition` holds, else `otherwise` or zeros."""
    chosen = as_tensors(chosen)
    otherwise = trees.map_leaves(ops.zeros_like, chosen) if otherwise is None else otherwise
    return trees.map_leaves(lambda a, b: ops.where(condition, a, b), chosen, otherwise)


def norm(tree: Tree) -> Tensor:
    """Not finite if any entry is not, or is so large that its square is not."""
    return Weights(ops.cast(leaf, "float32") for leaf in trees.leaves(tree)).norm()


def weights_in(tree: Tree) -> list[Weights]:
    parts = trees.leaves(tree, lambda node: isinstance(node, Weights))
    return [part for part in parts if isinstance(part, Weights)]


def as_tensors(tree: Tree) -> Tree:
    return trees.map_leaves(ops.convert_to_tensor, tree)


def to_logs(metrics: Mapping[str, Tensor]) -> dict[str, Any]:
    return {name: np.asarray(value).tolist() for name, value in metrics.items()}
