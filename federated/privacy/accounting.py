"""ε from `dp-accounting`: Rényi DP of Gaussian sums over Poisson cohorts, a client added or not."""

import functools
import logging
from collections.abc import Mapping
from typing import Any

import numpy as np

from tfgda import extras
from tfgda.errors import InputError

# The accountant's usual orders show no ε between 0 and about 0.0035. Higher ones take longer.
_SMALL, _HIGH_ORDERS = 0.02, (1536, 2048, 3072, 4096, 8192, 16384)
LEAST_EPSILON = 1e-3
#: A round's rate of sampling and its noise multiplier.
Cost = tuple[float, float]


@functools.cache
def library() -> Any:
    dp_accounting = extras.require("dp_accounting", "privacy", "Privacy")
    # It warns of each order that it leaves out, which only loosens the bound.
    logging.getLogger("absl").addFilter(lambda record: record.module != "rdp_privacy_accountant")
    return dp_accounting


def _event(rate: float, multiplier: float) -> Any:
    return library().PoissonSampledDpEvent(rate, library().GaussianDpEvent(multiplier))


def _accountant(fine: bool) -> Any:
    usual = library().rdp.RdpAccountant()
    return library().rdp.RdpAccountant([*usual.orders, *_HIGH_ORDERS]) if fine else usual


@functools.lru_cache(maxsize=64)
def _of_one_round(rate: float, multiplier: float, fine: bool) -> Any:
    return _accountant(fine).compose(_event(rate, multiplier))


def epsilon(spent: Mapping[Cost, int], delta: float) -> float:
    """`spent` has the number of rounds at each cost."""
    for fine in (False, True) if any(spent.values()) else ():
        stretches = [(_of_one_round(*cost, fine), n) for cost, n in spent.items() if n]
        total = np.sum([rounds * one.rdp for one, rounds in stretches], axis=0)
        found, _ = library().rdp.compute_epsilon(stretches[0][0].orders, total, delta)
        if fine or found >= _SMALL:
            return float(found)
    return 0.0


@functools.lru_cache(maxsize=64)
def least_multiplier(target: float, rate: float, rounds: int, delta: float) -> float:
    dp = library()
    try:
        found = dp.calibrate_dp_mechanism(
            functools.partial(_accountant, target < _SMALL),
            lambda multiplier: dp.SelfComposedDpEvent(_event(rate, multiplier), rounds),
            target,
            delta,
            tol=1e-4,
        )
    except dp.mechanism_calibration.NoBracketIntervalFoundError as error:
        raise InputError(f"No noise gives ε = {target:g} at δ = {delta:g}. Raise one.") from error
    return float(found)
