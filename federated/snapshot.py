"""A federation's state as plain data, and back."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from federated import runtime, trees
from federated.clients.ledger import Counts
from federated.federation import Federation
from federated.trees import Tree
from tfgda.checkpoints.folder import Records
from tfgda.errors import InputError


def _server_side(federation: Federation) -> Tree:
    return federation.state, federation.frozen, federation.local_mean, federation.store.initial


def of_server(federation: Federation) -> dict[str, Any]:
    return {
        "tensors": trees.leaves(_server_side(federation)),
        "counts": dataclasses.asdict(federation.ledger.counts),
        "rates": federation.trainer.optimizer.base_rates(),
    }


def of_clients(federation: Federation, only_changed: bool) -> Records:
    """A record is a client's tensors end to end, under its position in the population."""
    states, positions = federation.store.states, federation.ledger.positions

    def read(position: int) -> bytes:
        state = states[federation.population.ids[position]]
        return b"".join(np.asarray(leaf).tobytes() for leaf in trees.leaves(state))

    return Records(
        [positions[id_] for id_ in federation.store.changed] if only_changed else None,
        len(states),
        lambda: map(positions.__getitem__, states),
        read,
    )


def check_fits(federation: Federation, server: Mapping[str, Any]) -> None:
    saved, own = (
        [np.shape(tensor) for tensor in tensors]
        for tensors in (server["tensors"], trees.leaves(_server_side(federation)))
    )
    if saved != own:
        raise InputError(
            "The algorithm's state has other shapes than in the checkpoint. Undo the change to "
            "its code, or choose a new folder."
        )


def restore(federation: Federation, server: Mapping[str, Any], records: dict[int, bytes]) -> None:
    """Empties `records`, so that no state is held twice."""
    tensors = map(runtime.backend.to_device, server["tensors"])
    structure, store = trees.flatten(_server_side(federation))[1], federation.store
    federation.state, federation.frozen, federation.local_mean, store.initial = structure.unflatten(
        tensors
    )
    federation.ledger.counts = Counts(**server["counts"])
    federation.trainer.optimizer.set_base_rates(server["rates"])
    like, structure = trees.flatten(trees.map_leaves(np.asarray, store.initial))
    offsets = np.cumsum([0, *(array.nbytes for array in like)])
    store.states.clear()
    while records:
        position, record = records.popitem()
        store.states[federation.population.ids[position]] = structure.unflatten(
            np.frombuffer(record, array.dtype, array.size, offset).reshape(array.shape).copy()
            for array, offset in zip(like, offsets, strict=False)
        )
