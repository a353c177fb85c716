"""What each client's model has of its own, as plain arrays."""

from collections.abc import Hashable, Mapping, Sequence

import numpy as np

from federated import trees
from federated.configured import overrides
from federated.execution.federation import Federation
from federated.round.messages import ClientState
from federated.trees import Tree
from tfgda.errors import InputError

Arrays = Sequence[np.ndarray]


def _seen(federation: Federation, state: Tree) -> Tree:
    """An algorithm's state, if its personal models may follow from that."""
    return state if overrides(federation.run.algorithm, "personal_model") else ()


def _own(federation: Federation, state: ClientState) -> tuple[Tree, Tree]:
    return state.local, _seen(federation, state.algorithm)


def read(federation: Federation) -> dict[Hashable, list[np.ndarray]]:
    """Under None is what scores a client that has not trained, and then the server's part."""
    store, personalizes = federation.store, federation.run.algorithm.personalizes
    parts: dict[Hashable, Tree] = {id_: _own(federation, store[id_]) for id_ in store}
    untrained = _own(federation, store.initial) if personalizes else federation.local_mean
    parts[None] = untrained, _seen(federation, federation.state.algorithm)
    return {id_: list(map(np.array, trees.leaves(own))) for id_, own in parts.items()}


def _like(tree: Tree, arrays: Arrays) -> Tree:
    like, structure = trees.flatten(trees.map_leaves(np.asarray, tree))
    expected, given = ([np.shape(array) for array in some] for some in (like, arrays))
    if given != expected:
        raise InputError(f"Expected local weights of shapes {expected}, got {given}.")
    return structure.unflatten(map(np.array, arrays, (array.dtype for array in like)))


def _with(state: ClientState, local: Tree, algorithm: Tree) -> ClientState:
    return state._replace(
        local=local, algorithm=algorithm if trees.leaves(algorithm) else state.algorithm
    )


def write(federation: Federation, weights: Mapping[Hashable, Arrays]) -> None:
    """Any under None go to the clients not named."""
    store, parts = federation.store, dict[Hashable, Tree]()
    own = _own(federation, store.initial)
    for id_ in (id_ for id_ in weights if id_ is not None):
        federation.check_cohort([id_])
        parts[id_] = _like(own, weights[id_])
    if None in weights:
        untrained, server = _like(
            (own, _seen(federation, federation.state.algorithm)), weights[None]
        )
        parts = dict.fromkeys(store, untrained) | parts
        if federation.run.algorithm.personalizes:
            store.initial = _with(store.initial, *untrained)
        if trees.leaves(server):
            federation.state = federation.state._replace(algorithm=server)
    for id_, part in parts.items():
        store.put(id_, _with(store[id_], *part))
