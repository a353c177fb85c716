"""Splits each client's rows into training, validation and test rows."""

import dataclasses
import re
import warnings
import zlib
from collections.abc import Hashable, Iterator
from typing import Any

import numpy as np

from federated.data.rows import TEST, TRAIN, UNUSED, VALIDATION, Rows
from tfgda.errors import InputError, check_number, some
from tfgda_settings.federate_checks import MOST_NAMED

TEST_SHARE, VALIDATION_SHARE = 0.2, 0.15
_FEWEST_TO_SPARE_ONE = 10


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


def _lined_up(
    rows: Rows, clients: np.ndarray, pool: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each row's group, each group's client, and the groups by client, by class and by chance.

    A group that several clients have counts as the smallest's.
    """
    sites = clients[pool]
    groups = np.arange(len(pool)) if rows.groups is None else rows.groups[pool]
    groups = np.unique(groups, return_inverse=True)[1]
    count = groups.max() + 1
    smallest_first = np.lexsort((sites, np.bincount(sites)[sites]))
    home = sites[smallest_first[np.unique(groups[smallest_first], return_index=True)[1]]]
    strata, y = np.zeros(count, int), rows.y["event"] if rows.y.dtype.names else rows.y
    if y.dtype.kind != "f":
        _, classes, sizes = np.unique(y[pool], return_inverse=True, return_counts=True)
        # A group counts as its rarest class.
        np.maximum.at(strata, groups, np.argsort(np.argsort(-sizes, kind="stable"))[classes])
    return groups, home, np.lexsort((rng.random(count), strata, home))


def draw(rows: Rows, clients: np.ndarray, pool: np.ndarray, share: float, seed: Any) -> np.ndarray:
    """About this share of each client's rows in the `pool`: whole groups, and some of each class.

    A client keeps at least one group.
    """
    groups, home, order = _lined_up(rows, clients, pool, rng := np.random.default_rng(seed))
    count, totals = len(home), np.bincount(home)
    ranks = np.arange(count) - (np.cumsum(totals) - totals)[home[order]]
    # Evenly spaced from a random start, so that small clients too give the share on average.
    position = ranks * share + rng.random(len(totals))[home[order]]
    marked = np.zeros(count, bool)
    marked[order] = np.floor(position + share) > np.floor(position)
    emptied = np.bincount(home, marked) == totals
    marked[order[(ranks == 0) & emptied[home[order]]]] = False
    return pool[marked[groups]]


def are_whole_clients(rows: Rows, clients: np.ndarray) -> bool:
    """Whether the groups leave no way to split within a client."""
    if rows.groups is None or not clients.any():
        return False
    return len(np.unique(clients + 1j * rows.groups)) == clients.max() + 1


def folds(rows: Rows, clients: np.ndarray, pool: np.ndarray, count: int, seed: int) -> np.ndarray:
    """The fold of each row in the `pool`. Each gets whole groups, and its share of all else."""
    if are_whole_clients(rows, clients):
        clients = np.zeros_like(clients)
    groups, _, order = _lined_up(rows, clients, pool, np.random.default_rng(seed))
    return (np.argsort(order) % count)[groups]


def _apart(rows: Rows, ids: np.ndarray, pool: np.ndarray) -> Iterator[tuple[np.ndarray, int]]:
    """Each client's part of the `pool`, and a seed from its name. Nothing if groups tie them."""
    names, clients = number_clients(ids)
    groups = rows.units
    if len(names) <= MOST_NAMED and len(np.unique(clients + 1j * groups)) == len(np.unique(groups)):
        for at in np.unique(clients[pool]):
            yield pool[clients[pool] == at], zlib.crc32(str(names[at]).encode())


def inner_folds(rows: Rows, ids: np.ndarray, pool: np.ndarray, count: int) -> np.ndarray:
    """As `folds`, but each client's are the ones that it would draw on a machine of its own."""
    clients, found = number_clients(ids)[1], np.zeros(len(ids), int)
    is_whole = are_whole_clients(rows, clients)
    parts = [] if is_whole else list(_apart(rows, ids, pool))
    for own, seed in parts:
        found[own] = (folds(rows, np.zeros_like(clients), own, count, seed) + seed) % count
    return found[pool] if parts else folds(rows, clients, pool, count, 0)


def _draw_clients(
    rows: Rows, clients: np.ndarray, pool: np.ndarray, share: float, seed: int, part: int
) -> np.ndarray:
    """At least one. Of few, each is needed for training, and validates on some of its rows."""
    assert rows.groups is not None
    count = len(np.unique(rows.groups[pool]))
    if part == VALIDATION and count < _FEWEST_TO_SPARE_ONE:
        return draw(dataclasses.replace(rows, groups=None), clients, pool, share, seed)
    return draw(rows, np.zeros_like(clients), pool, share and max(share, 1 / count), seed)


def _without_shared_groups(rows: Rows) -> np.ndarray:
    """The data's own splits, in which a group counts only for the last split that has it."""
    if rows.groups is None:
        return rows.split.copy()
    groups = np.unique(rows.groups, return_inverse=True)[1]
    last = np.zeros(groups.max() + 1, int)
    np.maximum.at(last, groups, rows.split)
    shared = rows.split != last[groups]
    if shared[rows.split == TRAIN].all():
        raise InputError("Every training group is also held out. Give test data of other groups.")
    if shared.any():
        warnings.warn(
            f"Left out {shared.sum():,} rows, because their groups also have held-out rows."
            + " A text or file that repeats is one group." * (not rows.columns),
            stacklevel=2,
        )
    return np.where(shared, UNUSED, rows.split)


def split_within(
    rows: Rows,
    ids: np.ndarray,
    test_share: float | None,
    validation_share: float | None,
    seed: int,
    *,
    whole: bool = True,
    apart: bool = False,
) -> np.ndarray:
    """`rows.split`, with the splits that the data lacks drawn from each client's training rows.

    If the groups are the clients, they are drawn `whole`. With `apart`, a client's split does not
    depend on the others' rows, so it can be made on a machine of its own.
    """
    (names, clients), split, left = number_clients(ids), _without_shared_groups(rows), 1.0
    whole = whole and are_whole_clients(rows, clients)
    for part, name, share, default in (
        (TEST, "test_share", test_share, TEST_SHARE),
        (VALIDATION, "validation_share", validation_share, VALIDATION_SHARE),
    ):
        kind = name.removesuffix("_share")
        if (rows.split == part).any():
            if share is not None:
                raise InputError(f"The data has a {kind} split already. Drop {name}.")
            having, training = (set(clients[split == which].tolist()) for which in (part, TRAIN))
            # Where the split is of other clients altogether, that is its purpose.
            if having & training and (
                lacking := [str(names[c]) for c in sorted(training - having)]
            ):
                warnings.warn(
                    f"The data's {kind} split has no rows of {some(lacking)}.", stacklevel=2
                )
            continue
        share = default if share is None else check_number(name, share, 1)
        pool = np.flatnonzero(split == TRAIN)
        if share < left and whole:
            split[_draw_clients(rows, clients, pool, share / left, seed + part, part)] = part
        elif share < left and apart and (parts := list(_apart(rows, ids, pool))):
            for own, more in parts:
                split[
                    draw(rows, np.zeros_like(clients), own, share / left, [seed + part, more])
                ] = part
        elif share < left:
            split[draw(rows, clients, pool, share / left, seed + part)] = part
        if share >= left or not (split == TRAIN).any():
            raise InputError("No rows are left to train on. Lower test_share or validation_share.")
        if share and not (split == part).any():
            warnings.warn(f"No client has a row, or a group, to spare for {kind}.", stacklevel=2)
        left -= share
    return split
