"""The values that pass between the server and the clients in a round."""

from typing import NamedTuple

from keras import ops

from federated import trees
from federated.runtime import values
from federated.training.local_layers import Moving
from federated.trees import Tree
from federated.weights import Tensor, Weights
from tfgda.errors import InputError


class ServerState(NamedTuple):
    round: Tensor  # how many are done
    cloud: Weights
    aggregate: Weights
    statistics: Weights
    algorithm: Tree
    optimizer: Tree = ()
    clip: Tree = ()  # under privacy
    history: Tree = ()  # the latest rounds' downloads, where clients may be behind


class ClientState(NamedTuple):
    algorithm: Tree
    model: Moving | None  # its latest shared weights, if kept
    local: Moving  # of its local layers
    compression: Tree = ()  # the error, and the compressor's own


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


def select(condition: Tensor, chosen: Tree, otherwise: Tree = None) -> Tree:
    """`chosen` if `condition` holds, else `otherwise` or zeros."""
    chosen = trees.map_leaves(ops.convert_to_tensor, chosen)
    otherwise = trees.map_leaves(ops.zeros_like, chosen) if otherwise is None else otherwise
    return trees.map_leaves(lambda a, b: ops.where(condition, a, b), chosen, otherwise)


def norm(tree: Tree) -> Tensor:
    """Not finite if any entry is not, or is so large that its square is not."""
    return Weights(ops.cast(leaf, "float32") for leaf in trees.leaves(tree)).norm()


def weights_in(tree: Tree) -> list[Weights]:
    parts = trees.leaves(tree, lambda node: isinstance(node, Weights))
    return [part for part in parts if isinstance(part, Weights)]


def check_same_type(hook: str, new: Tree, old: Tree) -> None:
    new, old = (values.type_of(trees.map_leaves(ops.convert_to_tensor, t)) for t in (new, old))
    if new != old:
        raise InputError(f"{hook} must return a state like the initial one, {old}; got {new}.")
