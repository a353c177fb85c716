"""ε from `dp-accounting`, for Gaussian sums over Poisson samples, with one member added or not."""

import functools
import logging
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy import optimize

from tfgda import extras
from tfgda.errors import InputError, check_number

# The Rényi accountant's usual orders show no ε between 0 and about 0.0035.
_SMALL, _HIGH_ORDERS = 0.02, (1536, 2048, 3072, 4096, 8192, 16384)
LEAST_EPSILON = 1e-3
# Beyond this nothing is protected, and distributions of the loss get very wide.
_MOST_TIGHTENED = 100
_FEWEST_CELLS, _CELLS_PER_ROOT = 500, 30
#: A sum's rate of sampling and its noise multiplier.
Cost = tuple[float, float]


@functools.cache
def library() -> Any:
    dp_accounting = extras.require("dp_accounting", "privacy", "Privacy")
    # It warns of each order that it leaves out, which only loosens the bound.
    logging.getLogger("absl").addFilter(lambda record: record.module != "rdp_privacy_accountant")
    return dp_accounting


def check_epsilon(given: Any) -> float:
    if (checked := check_number("epsilon", given, positive=True)) < LEAST_EPSILON:
        raise InputError(
            f"The accountant cannot tell an ε of {given:g} from 0. Give {LEAST_EPSILON:g} or more."
        )
    return checked


@functools.lru_cache(maxsize=256)
def _renyi(rate: float, multiplier: float, fine: bool) -> Any:
    dp, orders = library(), library().rdp.RdpAccountant().orders
    event = dp.PoissonSampledDpEvent(rate, dp.GaussianDpEvent(multiplier))
    return dp.rdp.RdpAccountant([*orders, *_HIGH_ORDERS * fine]).compose(event)


def _by_renyi(spent: Mapping[Cost, int], delta: float) -> float:
    for fine in (False, True):
        stretches = [(_renyi(*cost, fine), count) for cost, count in spent.items()]
        total = np.sum([count * one.rdp for one, count in stretches], axis=0)
        found, _ = library().rdp.compute_epsilon(stretches[0][0].orders, total, delta)
        if found >= _SMALL:
            break
    return float(found)


@functools.lru_cache(maxsize=256)
def _losses(rate: float, multiplier: float, width: float) -> Any:
    return library().pld.privacy_loss_distribution.from_gaussian_mechanism(
        multiplier, sampling_prob=rate, value_discretization_interval=width
    )


@functools.lru_cache(maxsize=4096)
def _epsilon(spent: tuple[tuple[Cost, int], ...], delta: float) -> float:
    loose = _by_renyi(dict(spent), delta)
    if not 0 < loose < _MOST_TIGHTENED:
        return loose
    # Losses are rounded up to a grid, whose error adds up over the sums.
    cells = max(_FEWEST_CELLS, _CELLS_PER_ROOT * math.sqrt(sum(count for _, count in spent)))
    width = 2.0 ** math.floor(math.log2(loose / cells))
    parts = (_losses(*cost, width).self_compose(count) for cost, count in spent)
    whole = functools.reduce(lambda one, other: one.compose(other), parts)
    return min(loose, float(whole.get_epsilon_for_delta(delta)))


def epsilon(spent: Mapping[Cost, int], delta: float) -> float:
    """By the distribution of the privacy loss (PLD). `spent` counts the sums at each cost."""
    made = tuple(sorted((cost, count) for cost, count in spent.items() if count))
    return _epsilon(made, delta) if made else 0.0


@functools.lru_cache(maxsize=1024)
def least_multiplier(target: float, rate: float, count: int, delta: float) -> float:
    def excess(multiplier: float) -> float:
        return epsilon({(rate, multiplier): count}, delta) - target

    high = max(1.0, 4 * rate * math.sqrt(count) / target)
    while excess(high) > 0:
        if (high := 2 * high) > 2**30:
            raise InputError(f"No noise gives ε = {target:g} at δ = {delta:g}. Raise one.")
    low = high / 2
    while excess(low) <= 0:
        low, high = low / 2, low
    found = optimize.brentq(excess, low, high, rtol=2e-4)
    while excess(found) > 0:
        found *= 1.0005
    return float(found)
