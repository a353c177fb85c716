"""Survival as hazards in discrete time.

A model gives the logit of the hazard in each interval. The loss is a sum over rows, which unlike
Cox's partial likelihood is the same however the rows are spread over sites.
"""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import layers, ops
from scipy import special

#: A row's time, and whether that ended in the event and not in censoring.
OUTCOME = np.dtype([("time", "float64"), ("event", "bool")])
_MOST_INTERVALS, _EVENTS_PER_INTERVAL = 10, 5
#: Where an interval may end: 0, and the numbers of two digits from 1e-6 up to 1e12.
TIMES = np.array([0, *(float(f"{n}e{power}") for power in range(-7, 11) for n in range(10, 100))])


def interval_ends(events: np.ndarray) -> list[float]:
    """Each interval gets about as many `events`, which are counted by the next of the `TIMES`."""
    count = int(np.clip(events.sum() // _EVENTS_PER_INTERVAL, 1, _MOST_INTERVALS))
    wanted = np.arange(1, count + 1) * events.sum() / count
    return np.unique(TIMES[np.searchsorted(np.cumsum(events), wanted)]).tolist()


def targets(outcomes: np.ndarray, ends: Sequence[float]) -> np.ndarray:
    """For each interval: -1 if the event is in it, or else the share of it that was survived."""
    time, edges = outcomes["time"][:, None], np.array([0, *ends])
    shares = np.clip((time - edges[:-1]) / np.where(np.diff(edges), np.diff(edges), 1), 0, 1)
    last = np.searchsorted(ends, time) == np.arange(len(ends))
    shares = np.where(time >= edges[1:], 1, shares)
    return np.where(last & outcomes["event"][:, None], -1, shares).astype("float32")


def loss(y_true: Any, y_pred: Any) -> Any:
    """The negative log-likelihood of `targets`."""
    terms = ops.abs(y_true) * ops.softplus(y_pred) - ops.relu(-y_true) * y_pred
    return ops.sum(terms, axis=-1)


def with_intervals(model: keras.Model, hazards: np.ndarray) -> keras.Model:
    """Adds a bias for each interval to the `model`'s one output. They start at these `hazards`."""
    inputs = keras.Input(model.inputs[0].shape[1:])
    dense, output = layers.Dense(len(hazards), name="intervals"), model(inputs)
    # Keras has no layer of a bias alone.
    biases = dense(layers.Rescaling(0.0)(output))
    dense.set_weights([np.zeros((1, len(hazards))), special.logit(hazards)])
    return keras.Model(inputs, layers.Add()([biases, output]), name=model.name)


def curves(logits: np.ndarray) -> np.ndarray:
    """The probability of no event up to the end of each interval."""
    return np.cumprod(special.expit(-logits.astype("float64")), axis=1)


def risk(logits: np.ndarray) -> np.ndarray:
    """The cumulative hazard over all intervals. The higher, the sooner an event is expected."""
    return np.logaddexp(0, logits.astype("float64")).sum(axis=1)


def _outranked(outcomes: np.ndarray, ranks: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The weight of the pairs in which the earlier event has the higher rank, in n log n."""
    # The latest first. Of events at one time, none follows one of a lower rank.
    order = np.lexsort((-ranks, outcomes["event"], -outcomes["time"]))
    total = np.zeros(weights.shape[1])
    for bit in reversed(range(int(ranks.max()).bit_length())):
        # A pair counts at the highest bit in which its ranks differ.
        prefix = ranks[order] >> (bit + 1)
        order, prefix = order[np.argsort(prefix, kind="stable")], np.sort(prefix)
        is_high, own = (ranks[order] >> bit) & 1 == 1, weights[order]
        lower = np.cumsum(own * ~is_high[:, None], axis=0)
        lower = np.vstack([np.zeros_like(total), lower])
        at = np.flatnonzero(is_high & outcomes["event"][order])
        total += (own[at] * (lower[at] - lower[np.searchsorted(prefix, prefix[at])])).sum(axis=0)
    return total


def concordance(
    outcomes: np.ndarray, risks: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Harrell's concordant and comparable pairs, for each column of the rows' `weights`.

    Equal risks count half. A row that is censored at the time of an event outlives it.
    """
    ranks = np.unique(risks, return_inverse=True)[1]
    moment = 2 * np.unique(outcomes["time"], return_inverse=True)[1] + ~outcomes["event"]
    order, events = np.argsort(moment), np.flatnonzero(outcomes["event"])
    until = np.cumsum(weights[order], axis=0)
    later = until[-1] - until[np.searchsorted(moment[order], moment[events], "right") - 1]
    pairs = (weights[events] * later).sum(axis=0)
    right, wrong = (_outranked(outcomes, own, weights) for own in (ranks, ranks.max() - ranks))
    return (pairs + right - wrong) / 2, pairs
