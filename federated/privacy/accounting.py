"""ε from `dp-accounting`: Rényi DP of Gaussian sums over Poisson cohorts, a client added or not."""

import functools
import logging
from collections.abc import Iterable
from typing import Any

import numpy as np

from tfgda import extras
from tfgda.errors import InputError


@functools.cache
def library() -> Any:
    dp_accounting = extras.require("dp_accounting", "privacy", "Privacy")
    # It warns of each order that it leaves out, which only loosens the bound.
    logging.getLogger("absl").addFilter(lambda record: record.module != "rdp_privacy_accountant")
    return dp_accounting


def _event(rate: float, multiplier: float) -> Any:
    return library().PoissonSampledDpEvent(rate, library().GaussianDpEvent(multiplier))


@functools.lru_cache(maxsize=64)
def _of_one_round(rate: float, multiplier: float) -> Any:
    return library().rdp.RdpAccountant().compose(_event(rate, multiplier))


def epsilon(spent: Iterable[tuple[float, int]], multiplier: float, delta: float) -> float:
    """`spent` pairs each rate of sampling with its number of rounds."""
    stretches = [(_of_one_round(rate, multiplier), rounds) for rate, rounds in spent if rounds]
    if not stretches:
        return 0.0
    total = np.sum([rounds * one.rdp for one, rounds in stretches], axis=0)
    return float(library().rdp.compute_epsilon(stretches[0][0].orders, total, delta)[0])


@functools.lru_cache(maxsize=64)
def least_multiplier(target: float, rate: float, rounds: int, delta: float) -> float:
    dp = library()
    try:
        found = dp.calibrate_dp_mechanism(
            dp.rdp.RdpAccountant,
            lambda multiplier: dp.SelfComposedDpEvent(_event(rate, multiplier), rounds),
            target,
            delta,
            tol=1e-4,
        )
    except dp.mechanism_calibration.NoBracketIntervalFoundError as error:
        raise InputError(f"No noise gives ε = {target:g} at δ = {delta:g}. Raise one.") from error
    return float(found)
