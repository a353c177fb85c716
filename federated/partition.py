"""Deals a data set out to clients 0, 1, 2, ... Every row goes to exactly one of them.

>>> x, y = np.zeros((100, 4)), np.arange(100) % 5
>>> train, validation = hold_out(dirichlet(x, y, clients=10, alpha=0.3), 2)
>>> len(train), [len(labels) for _, labels in validation.values()]
(8, [10, 10])
"""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np

from federated import trees
from tfgda.data import splits
from tfgda.errors import InputError

__all__ = ["dirichlet", "hold_out", "iid", "shards"]

Clients = dict[Hashable, tuple[Any, Any]]


def iid(x: Any, y: Any, clients: int, *, size_sigma: float = 0.0, seed: int = 0) -> Clients:
    """Rows at random. Sizes are equal to within a row, or log-normal with σ = `size_sigma`."""
    return _deal(x, y, splits.iid(np.arange(_rows(x, y)), clients, size_sigma, seed))


def dirichlet(
    x: Any, y: Any, clients: int, alpha: float, *, size_sigma: float = 0.0, seed: int = 0
) -> Clients:
    """Each client draws its shares of the classes from Dirichlet(α, ..., α).

    It fills its quota without replacement. When a class runs out, the shares are renormalized
    over the rest. A smaller `alpha` gives clients fewer classes. Sizes are as for `iid`.
    """
    return _deal(x, y, splits.dirichlet(_classes(x, y), clients, alpha, size_sigma, seed))


def shards(x: Any, y: Any, clients: int, shards_per_client: int = 2, *, seed: int = 0) -> Clients:
    """Sorts the rows by class, cuts them into equal shards and deals those at random."""
    return _deal(x, y, splits.shards(_classes(x, y), clients, shards_per_client, seed))


def hold_out(
    clients: Mapping[Hashable, Any], count: int, *, seed: int = 0
) -> tuple[Clients, Clients]:
    """The clients that train, and `count` others, drawn at random, for `validation_data`."""
    chosen = splits.held_out(len(clients), count, seed)
    train: Clients = {}
    validation: Clients = {}
    for position, (id_, data) in enumerate(clients.items()):
        (validation if position in chosen else train)[id_] = data
    return train, validation


def _arrays(data: Any) -> Any:
    is_rows = isinstance(data, list) and not all(getattr(part, "ndim", 0) for part in data)
    return np.asarray(data) if is_rows else trees.map_leaves(np.asarray, data)


def _rows(x: Any, y: Any) -> int:
    lengths = [len(array) for array in trees.leaves((_arrays(x), _arrays(y)))]
    if len(set(lengths)) != 1:
        raise InputError(f"x and y have {lengths} rows. Give each a row for every example.")
    return lengths[0]


def _classes(x: Any, y: Any) -> np.ndarray:
    labels = np.asarray(y)
    if labels.shape[:1] == (_rows(x, y),) and labels.ndim <= 2:
        if labels.ndim == 2 and labels.shape[1] > 1:
            return labels.argmax(axis=1)
        if labels.dtype.kind != "f" or np.all(labels == np.round(labels)):
            return labels.ravel()
    raise InputError(
        "This partition needs a class for each row: a whole number, a name or a one-hot vector. "
        "For other targets use federated.partition.iid."
    )


def _deal(x: Any, y: Any, split: splits.Split) -> Clients:
    data = _arrays(x), _arrays(y)
    return {
        client: trees.map_leaves(lambda array, rows=rows: array[rows], data)
        for client, rows in enumerate(split)
    }
