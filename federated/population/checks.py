"""Checks a user's clients, and finds the shapes and dtypes that suit them all."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np

from federated import trees
from federated.population import examples, lazy, tf_data
from federated.population.examples import Examples
from tfgda.errors import InputError


def check_mapping(clients: Any) -> None:
    if not isinstance(clients, Mapping) or not clients:
        raise InputError(
            "clients must be a dict from each client's id to its (x, y), and not empty. "
            "The functions of federated.partition and federated.data make one."
        )


def check_clients(clients: Any, model: Any = None) -> Mapping[Hashable, Examples]:
    """Lazy clients are checked when they are loaded. The `model` shows if datasets are batched."""
    if tf_data.is_client_data(clients):
        read = tf_data.read_clients(clients, model)
        clients = {id_: tf_data.as_pair(own) for id_, own in read.items()}
    check_mapping(clients)
    return lazy.map_clients(
        lambda id_, data: examples.to_examples(data, f"client {id_!r}", model), clients
    )


def sizes_of(clients: Mapping[Hashable, Examples]) -> Mapping[Hashable, int]:
    if isinstance(clients, lazy.LazyClients):
        return clients.sizes
    return {id_: examples.count(client) for id_, client in clients.items()}


def check_loaded(id_: Hashable, loaded: Examples, size: int, form: Examples) -> Examples:
    """A lazy client must be as it was announced, and suit the programs that were compiled."""
    if examples.count(loaded) != size:
        raise InputError(
            f"Client {id_!r} was loaded with {examples.count(loaded):,} examples, but its size was "
            f"given as {size:,}. Correct the sizes."
        )
    signature = examples.signature
    if signature(loaded) != signature(form) != signature(common_form({id_: loaded}, form)):
        raise InputError(
            f"Client {id_!r} has wider dtypes than the first clients, or sample weights that they "
            "lack. Load all clients alike."
        )
    return loaded


def common_form(clients: Mapping[Any, Examples], form: Examples | None) -> Examples:
    """Arrays of no rows, with shapes and dtypes that suit `form` and all the `clients`."""
    seen = set()
    for id_, client in clients.items():
        if not examples.count(client) or (signature := examples.signature(client)) in seen:
            continue
        seen.add(signature)
        own = trees.map_leaves(lambda a: np.empty((0, *a.shape[1:]), a.dtype), client)
        form = own if form is None else form
        if examples.row_shapes(own) != examples.row_shapes(form):
            raise InputError(
                f"The rows of client {id_!r} have shapes {examples.row_shapes(own)}, but others "
                f"have {examples.row_shapes(form)}. Give all clients the same features."
            )
        weights = [examples.shapes(e.sample_weight) for e in (own, form)]
        if None not in weights and weights[0] != weights[1]:
            raise InputError(
                f"A row's sample_weight has shape {weights[0]} at client {id_!r}, but {weights[1]} "
                "at others. Weight all clients alike."
            )
        x, y = trees.map_leaves(_wider, form[:2], own[:2])
        form = Examples(
            x, y, own.sample_weight if form.sample_weight is None else form.sample_weight
        )
    if form is None:
        raise InputError("No client has any example. Give at least one some data.")
    return form


def _wider(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    floats = [array for array in (first, second) if array.dtype.kind == "f"]
    return floats[0] if floats else first.astype(np.result_type(first, second))
