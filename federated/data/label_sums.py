"""What a model must know of the labels before it trains, from the sites' sums and counts."""

from collections.abc import Sequence

import numpy as np

from federated.sums import Sites, Tally, reports
from tfgda import survival
from tfgda.errors import InputError


@reports("the number of labels, their sum and their sum of squares")
def _moments(y: np.ndarray, centre: float) -> tuple[int, float, float]:
    shifted = y.astype("float64") - centre
    return len(y), shifted.sum(), shifted @ shifted


def scale_and_mean(labels: Sites[np.ndarray]) -> tuple[float, float]:
    count, total, _ = labels.sum(_moments, 0.0)
    squares = labels.sum(_moments, total / count)[2]
    return float(squares / count) ** 0.5 or 1.0, float(total / count)


@reports("the number of rows of each class")
def _counts(y: np.ndarray, names: Sequence[str]) -> np.ndarray:
    found = dict(zip(*Tally.of(y.astype(str)), strict=True))
    return np.array([found.get(name, 0) for name in names])


def class_counts(labels: Sites[np.ndarray], names: Sequence[str]) -> np.ndarray:
    return labels.sum(_counts, list(names))


@reports("the number of events by their time, which is rounded to two digits")
def _events(outcomes: np.ndarray) -> np.ndarray:
    at = np.searchsorted(survival.TIMES[:-1], outcomes["time"][outcomes["event"]])
    return np.bincount(at, minlength=len(survival.TIMES))


def interval_ends(outcomes: Sites[np.ndarray]) -> list[float]:
    if not (events := outcomes.sum(_events)).any():
        raise InputError("No training row has an event. Check --event_column: 1 marks one.")
    return survival.interval_ends(events)


@reports("the events in each interval, and how many were at risk in it")
def _life_table(outcomes: np.ndarray, ends: Sequence[float]) -> tuple[np.ndarray, np.ndarray]:
    targets = survival.targets(outcomes, ends).astype("float64")
    return (targets < 0).sum(axis=0), np.abs(targets).sum(axis=0)


def hazards(outcomes: Sites[np.ndarray], ends: Sequence[float]) -> np.ndarray:
    events, at_risk = outcomes.sum(_life_table, ends)
    return (events + 0.5) / (at_risk + 1)  # never 0 or 1
