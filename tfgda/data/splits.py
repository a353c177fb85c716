"""Which rows go to which client. Each function returns an array of row numbers for each client."""

import numpy as np

from tfgda.errors import InputError, check_count, check_number

Split = list[np.ndarray]

_MOST_CLASSES = 10_000
_MOST_SHARES = 200_000_000


def _check_clients(rows: int, clients: int) -> None:
    if check_count("clients", clients) > rows:
        raise InputError(
            f"{clients} clients cannot share {rows} examples. Use at most {rows} clients."
        )


def client_sizes(rows: int, clients: int, sigma: float, rng: np.random.Generator) -> np.ndarray:
    """Sizes of at least 1 that sum to `rows`: log-normal, or as equal as can be at σ = 0."""
    _check_clients(rows, clients)
    logs = check_number("size_sigma", sigma) * rng.standard_normal(clients)
    shares = np.exp(logs - logs.max())
    exact = shares / shares.sum() * (rows - clients)
    sizes = np.floor(exact).astype(int)
    sizes[np.argsort(sizes - exact, kind="stable")[: rows - clients - sizes.sum()]] += 1
    return sizes + 1


def iid(labels: np.ndarray, clients: int, size_sigma: float, seed: int) -> Split:
    rng = np.random.default_rng(check_count("seed", seed, 0))
    sizes = client_sizes(len(labels), clients, size_sigma, rng)
    return np.split(rng.permutation(len(labels)), np.cumsum(sizes)[:-1])


def dirichlet(
    labels: np.ndarray, clients: int, alpha: float, size_sigma: float, seed: int
) -> Split:
    check_number("alpha", alpha, positive=True)
    rng = np.random.default_rng(check_count("seed", seed, 0))
    sizes = client_sizes(len(labels), clients, size_sigma, rng)
    supply = np.unique(labels, return_counts=True)[1]
    if len(supply) > _MOST_CLASSES or clients * len(supply) > _MOST_SHARES:
        raise InputError(
            f"A Dirichlet partition takes up to {_MOST_CLASSES:,} classes, and {_MOST_SHARES:,} "
            f"for clients times classes; got {len(supply):,} classes and {clients:,} clients. "
            "Use iid or shards."
        )
    shares = rng.dirichlet(np.full(len(supply), alpha), clients)
    # Clients take one row at a time, in a random order of turns. Filling them one after another
    # would leave the last few with whatever the others did not want.
    turns = rng.permutation(np.repeat(np.arange(clients), sizes))
    rows = np.empty(len(labels), int)
    rows[np.argsort(_classes(turns, shares, supply, rng), kind="stable")] = _by_class(labels, rng)
    return np.split(rows[np.argsort(turns, kind="stable")], np.cumsum(sizes)[:-1])


def _by_class(labels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    shuffled = rng.permutation(len(labels))
    return shuffled[np.argsort(labels[shuffled], kind="stable")]


def _classes(
    turns: np.ndarray, shares: np.ndarray, supply: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """The class taken in each turn. Turns that find their class run out draw among the rest."""
    classes = np.empty(len(turns), "int16")
    left = np.arange(len(supply))
    undecided = np.arange(len(turns))
    while True:
        # In pieces, to bound the memory.
        for piece in np.array_split(undecided, 1 + len(undecided) * len(left) // 2**22):
            mass = shares[np.ix_(turns[piece], left)]
            mass[mass.sum(axis=1) == 0] = 1
            steps = np.cumsum(mass / mass.sum(axis=1, keepdims=True), axis=1)
            classes[piece] = left[(steps[:, :-1] <= rng.random((len(piece), 1))).sum(axis=1)]
        demand = np.bincount(classes, minlength=len(supply))
        short = np.flatnonzero(demand > supply)
        if not short.size:
            return classes
        by_class, ends = np.argsort(classes, kind="stable"), np.cumsum(demand)
        refused = ends - demand + supply
        first = short[by_class[refused[short]].argmin()]
        undecided, left = by_class[refused[first] : ends[first]], left[left != first]


def shards(labels: np.ndarray, clients: int, shards_per_client: int, seed: int) -> Split:
    _check_clients(len(labels), clients)
    count = clients * check_count("shards_per_client", shards_per_client)
    if count > len(labels):
        raise InputError(
            f"{len(labels)} examples cannot make {count} shards. Use fewer clients or shards."
        )
    rng = np.random.default_rng(check_count("seed", seed, 0))
    pieces = np.array_split(_by_class(labels, rng), count)
    hands = rng.permutation(count).reshape(clients, shards_per_client)
    return [rng.permutation(np.concatenate([pieces[index] for index in hand])) for hand in hands]


def held_out(total: int, count: int, seed: int) -> set[int]:
    """The positions of the `count` clients, of `total`, that do not train."""
    if check_count("The number of clients to hold out", count, 0) >= total:
        raise InputError(f"Holding out {count} of {total} clients leaves none. Hold out fewer.")
    rng = np.random.default_rng([check_count("seed", seed, 0), total])
    return set(rng.choice(total, count, replace=False).tolist())
