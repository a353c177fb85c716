"""The draws made on the host. Each depends on the seed and the round alone, never on history."""

import hashlib
from collections.abc import Hashable, Sequence

import numpy as np


def draw_cohort(ids: Sequence[Hashable], size: int, seed: int, round_: int) -> list[Hashable]:
    """`size` different clients, drawn uniformly."""
    positions = np.random.default_rng([seed, round_]).choice(len(ids), size, replace=False)
    return [ids[position] for position in positions]


def client_key(seed: int, round_: int, id_: Hashable) -> np.ndarray:
    """Two integers from which all of a client's draws in a round follow."""
    # Not `hash`, which differs between processes.
    digest = hashlib.blake2b(f"{seed}/{round_}/{id_}".encode(), digest_size=8).digest()
    return np.frombuffer(digest, "<i4")
