"""Splits each client's rows into training, validation and test rows."""

import re
from collections.abc import Hashable

import numpy as np

from federated.data.rows import TEST, TRAIN, VALIDATION, Rows
from tfgda.errors import InputError, check_number

TEST_SHARE, VALIDATION_SHARE = 0.2, 0.15


def number_clients(ids: np.ndarray) -> tuple[list[Hashable], np.ndarray]:
    """The distinct ids in order, with "site 2" before "site 10", and each row's position there."""

    def key(id_: Hashable) -> tuple[str, str]:
        return re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(id_).casefold()), str(id_)

    distinct = sorted(set(ids), key=key)
    positions = {id_: position for position, id_ in enumerate(distinct)}
    return distinct, np.fromiter(map(positions.__getitem__, ids), int, len(ids))


def by_client(ids: np.ndarray, split: np.ndarray) -> list[dict[Hashable, np.ndarray]]:
    """For each of the three splits, the row numbers of the clients that have any there."""
    distinct, codes = number_clients(ids)
    found = []
    for part in (TRAIN, VALIDATION, TEST):
        rows = np.flatnonzero(split == part)
        rows = rows[np.argsort(codes[rows], kind="stable")]
        present, starts = np.unique(codes[rows], return_index=True)
        owners = (distinct[position] for position in present)
        found.append(dict(zip(owners, np.split(rows, starts)[1:], strict=True)))
    return found


def draw(rows: Rows, clients: np.ndarray, pool: np.ndarray, share: float, seed: int) -> np.ndarray:
    """About this share of each client's rows in the `pool`: whole groups, and some of each class.

    A group that several clients have is drawn at the smallest, and follows at the others.
    A client keeps at least one group, unless no client has two.
    """
    sites = clients[pool]
    groups = np.arange(len(pool)) if rows.groups is None else rows.groups[pool]
    groups = np.unique(groups, return_inverse=True)[1]
    count = groups.max() + 1
    smallest_first = np.lexsort((sites, np.bincount(sites)[sites]))
    home = sites[smallest_first[np.unique(groups[smallest_first], return_index=True)[1]]]
    strata = np.zeros(count, int)
    if rows.y.dtype.kind != "f":
        _, classes, sizes = np.unique(rows.y[pool], return_inverse=True, return_counts=True)
        # A group counts as its rarest class.
        np.maximum.at(strata, groups, np.argsort(np.argsort(-sizes, kind="stable"))[classes])
    rng = np.random.default_rng(seed)
    order = np.lexsort((rng.random(count), strata, home))
    totals = np.bincount(home)
    ranks = np.arange(count) - (np.cumsum(totals) - totals)[home[order]]
    # Evenly spaced from a random start, so that small clients too give the share on average.
    position = ranks * share + rng.random(len(totals))[home[order]]
    marked = np.zeros(count, bool)
    marked[order] = np.floor(position + share) > np.floor(position)
    if totals.max() > 1:
        emptied = np.bincount(home, marked) == totals
        marked[order[(ranks == 0) & emptied[home[order]]]] = False
    return pool[marked[groups]]


def split_within(
    rows: Rows, ids: np.ndarray, test_share: float | None, validation_share: float | None, seed: int
) -> np.ndarray:
    """`rows.split`, with the splits that the data lacks drawn from each client's training rows."""
    split, clients, left = rows.split.copy(), number_clients(ids)[1], 1.0
    for part, name, share, default in (
        (TEST, "test_share", test_share, TEST_SHARE),
        (VALIDATION, "validation_share", validation_share, VALIDATION_SHARE),
    ):
        if (rows.split == part).any():
            if share is not None:
                raise InputError(f"The data has a {name.split('_')[0]} split already. Drop {name}.")
            continue
        share = default if share is None else check_number(name, share, 1)
        pool = np.flatnonzero(split == TRAIN)
        if share < left:
            split[draw(rows, clients, pool, share / left, seed + part)] = part
        if share >= left or not (split == TRAIN).any():
            raise InputError("No rows are left to train on. Lower test_share or validation_share.")
        left -= share
    return split
