"""Which rows go to which client. Each function returns an array of row numbers for each client."""

import numpy as np

from tfgda.errors import InputError, check_count, check_number

Split = list[np.ndarray]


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
    by_class = _by_class(labels, rng)
    left = np.unique(labels, return_counts=True)[1]
    ends = np.cumsum(left)
    split: Split = [by_class[:0]] * clients
    # In a random order, because those who come last get what the others have left.
    for client in rng.permutation(clients):
        counts = _fill(sizes[client], rng.dirichlet(np.full(len(left), alpha)), left, rng)
        firsts = ends - left
        rows = [by_class[firsts[c] : firsts[c] + counts[c]] for c in np.flatnonzero(counts)]
        split[client] = rng.permutation(np.concatenate(rows))
        left -= counts
    return split


def _by_class(labels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    shuffled = rng.permutation(len(labels))
    return shuffled[np.argsort(labels[shuffled], kind="stable")]


def _fill(quota: int, shares: np.ndarray, left: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """How many rows to take of each class. Each pass fills the quota or exhausts a class."""
    counts = np.zeros_like(left)
    while missing := quota - counts.sum():
        open_ = np.flatnonzero(counts < left)
        mass = shares[open_] if shares[open_].sum() > 0 else np.ones(len(open_))
        counts[open_] += rng.multinomial(missing, mass / mass.sum())
        counts = np.minimum(counts, left)
    return counts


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
