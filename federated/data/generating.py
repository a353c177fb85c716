"""Synthetic(α, β), of Li et al., "Federated Optimization in Heterogeneous Networks", 2020."""

import math

import numpy as np

from tfgda.errors import InputError, check_count, check_flag, check_number

_FEATURES, _CLASSES = 60, 10
_FEWEST, _MOST, _TAIL = 50, 5000, 1.2
_MOST_CLIENTS = 100_000


def synthetic(
    alpha: float = 0.0, beta: float = 0.0, clients: int = 30, *, iid: bool = False, seed: int = 0
) -> dict[int, tuple[np.ndarray, np.ndarray]]:
    """Clients with 60 features and 10 classes, each labelled by a linear model of its own.

    Sizes follow a power law from 50 to 5,000.

    >>> x, y = synthetic(1, 1, clients=8)[0]
    >>> x.shape[1], y.max() < 10
    (60, np.True_)

    Args:
        alpha: the variance of the mean of a client's weights. That mean adds the same to all
            classes' scores, so α changes no label; it is here because the definition has it.
        beta: the variance of the mean of a client's features.
        clients: how many.
        iid: gives all clients one model and one distribution.
        seed: of all draws.
    """
    alpha, beta = check_number("alpha", alpha), check_number("beta", beta)
    if check_flag("iid", iid) and (alpha or beta):
        raise InputError("alpha and beta have no effect on iid clients. Drop them.")
    rng = np.random.default_rng(check_count("seed", seed, 0))
    spread = np.arange(1, _FEATURES + 1) ** -0.6
    shared, population = rng.normal(size=(_FEATURES + 1, _CLASSES)), {}
    for client in range(check_count("clients", clients, 1, _MOST_CLIENTS)):
        size = min(int(_FEWEST * (1 + rng.pareto(_TAIL))), _MOST)
        model, centre = shared, np.zeros(_FEATURES)
        if not iid:
            model = rng.normal(rng.normal(0, math.sqrt(alpha)), 1, shared.shape)
            centre = rng.normal(rng.normal(0, math.sqrt(beta)), 1, _FEATURES)
        x = rng.normal(centre, spread, (size, _FEATURES))
        population[client] = x.astype("float32"), (x @ model[:-1] + model[-1]).argmax(axis=1)
    return population
