"""A federation's state as plain data, and back."""

import dataclasses
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from federated import trees
from federated.execution.federation import Federation
from federated.scheduling.ledger import Counts
from federated.trees import Tree
from tfgda.checkpoints.folder import Records
from tfgda.errors import InputError


def _server_side(federation: Federation) -> Tree:
    state = federation.state._replace(average=())
    return state, federation.frozen, federation.local_mean, federation.store.initial


def of_server(federation: Federation) -> dict[str, Any]:
    return {
        "tensors": trees.leaves(_server_side(federation)),
        "average": trees.leaves(federation.state.average),
        "counts": dataclasses.asdict(federation.ledger.counts),
        "rates": federation.trainer.optimizer.base_rates(),
        "roster": federation.scheduler.save_state(),
    }


def of_clients(federation: Federation, only_changed: bool) -> Records:
    """A record is a client's tensors end to end, under its position in the population."""
    store, positions = federation.store, federation.ledger.positions
    return Records(
        [positions[id_] for id_ in store.changed] if only_changed else None,
        len(store),
        lambda: map(positions.__getitem__, store),
        lambda position: store.record(federation.population.ids[position]),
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


def restore(
    federation: Federation, server: Mapping[str, Any], records: Iterable[tuple[int, bytes]]
) -> None:
    federation.scheduler.restore_state(server["roster"])
    tensors = map(federation.runtime.to_device, server["tensors"])
    structure, store = trees.flatten(_server_side(federation))[1], federation.store
    state, federation.frozen, federation.local_mean, store.initial = structure.unflatten(tensors)
    average = state.model("aggregate")  # from which it starts in a checkpoint that has none
    if "average" in server:
        saved = map(federation.runtime.to_device, server["average"])
        average = trees.flatten(average)[1].unflatten(saved)
    federation.state = state._replace(average=average)
    federation.ledger.counts = Counts(**server["counts"])
    federation.trainer.optimizer.set_base_rates(server["rates"])
    store.clear()
    for position, record in records:
        store.stage_record(federation.population.ids[position], record)
    store.commit()
