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


def _own(federation: Federation, state: ClientState) -> tuple[Tree, Tree]:
    holds_model = overrides(federation.run.algorithm, "personal_model")
    return state.local, state.algorithm if holds_model else ()


def read(federation: Federation) -> dict[Hashable, list[np.ndarray]]:
    """Under None is what scores a client that has not trained."""
    store, personalizes = federation.store, federation.run.algorithm.personalizes
    parts = {id_: _own(federation, store[id_]) for id_ in store}
    parts[None] = _own(federation, store.initial) if personalizes else (federation.local_mean, ())
    return {id_: list(map(np.array, trees.leaves(own))) for id_, own in parts.items()}


def _with(federation: Federation, state: ClientState, arrays: Arrays) -> ClientState:
    like, structure = trees.flatten(trees.map_leaves(np.asarray, _own(federation, state)))
    expected, given = ([np.shape(array) for array in some] for some in (like, arrays))
    if given != expected:
        raise InputError(f"Expected local weights of shapes {expected}, got {given}.")
    local, algorithm = structure.unflatten(map(np.array, arrays, (array.dtype for array in like)))
    return state._replace(
        local=local, algorithm=algorithm if trees.leaves(algorithm) else state.algorithm
    )


def write(federation: Federation, weights: Mapping[Hashable, Arrays]) -> None:
    """Any under None go to the clients not named."""
    store = federation.store
    others = dict.fromkeys(store if None in weights else ())
    for id_ in (id_ for id_ in others | dict(weights) if id_ is not None):
        federation.check_cohort([id_])
        store.put(id_, _with(federation, store[id_], weights[id_ if id_ in weights else None]))
    if None in weights and federation.run.algorithm.personalizes:
        store.initial = _with(federation, store.initial, weights[None])
