"""What a model must know of the labels before it trains, from the clients' sums and counts."""

from collections.abc import Collection, Sequence

import numpy as np

from federated import sums
from federated.sums import Sites, Tally
from tfgda import survival
from tfgda.errors import InputError


def _sites(y: np.ndarray, rows: Collection[np.ndarray]) -> Sites[np.ndarray]:
    return Sites(y[own] for own in sums.blocks(rows))


def scale_and_mean(y: np.ndarray, rows: Collection[np.ndarray]) -> tuple[float, float]:
    sites = _sites(y, rows)
    count, total = sites.sum(lambda own: (len(own), own.sum(dtype="float64")))
    squares = sites.sum(lambda own, mean: np.square(own - mean).sum(), total / count)
    return float(squares / count) ** 0.5 or 1.0, float(total / count)


def interval_ends(outcomes: np.ndarray, rows: Collection[np.ndarray]) -> list[float]:
    events = _sites(outcomes, rows).sum(
        lambda own: Tally.of(survival.rounded_up(own["time"][own["event"]]))
    )
    if not len(events.keys):
        raise InputError("No training row has an event. Check --event_column: 1 marks one.")
    return survival.interval_ends(*events)


def life_table(outcomes: np.ndarray, ends: Sequence[float]) -> tuple[np.ndarray, np.ndarray]:
    """The events in each interval, and how many were at risk in it."""
    targets = survival.targets(outcomes, ends).astype("float64")
    return (targets < 0).sum(axis=0), np.abs(targets).sum(axis=0)


def hazards(
    outcomes: np.ndarray, rows: Collection[np.ndarray], ends: Sequence[float]
) -> np.ndarray:
    events, at_risk = _sites(outcomes, rows).sum(life_table, ends)
    return (events + 0.5) / (at_risk + 1)  # never 0 or 1
