"""When each simulated client is online, and how its rounds turn out."""

import math
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from federated.scheduling.conditions import Conditions
from federated.scheduling.ledger import Ledger
from federated.scheduling.scheduler import Traffic
from tfgda.errors import InputError

_SPEEDS, _HOURS = 2, 3
_BYTES_PER_MEGABIT = 125_000
# Carries a time that rounding left a hair short over a threshold.
_NUDGE = 1e-9

REPORTS, DROPS, IS_LATE = range(3)


class Attempt(NamedTuple):
    seconds: float  # until the server has the report, or gives up
    steps: int
    fate: int


class Devices:
    """Clients go by their positions. With `overlap`, a client communicates while it computes."""

    def __init__(
        self,
        conditions: Conditions,
        ledger: Ledger,
        ids: Sequence[Hashable],
        traffic: Traffic,
        overlap: bool,
    ) -> None:
        self._conditions, self._ledger, self._ids, self._overlap = conditions, ledger, ids, overlap
        megabits = traffic.down / conditions.download_mbps + traffic.up / conditions.upload_mbps
        self._link_seconds = 2 * conditions.latency + megabits / _BYTES_PER_MEGABIT
        self._slowness = self._hours = np.zeros(0)

    def meet_newcomers(self) -> None:
        """A longer draw starts as a shorter one did, so no client's device changes."""
        if (count := len(self._ids)) != len(self._hours):
            seed, sigma = self._ledger.rules.seed, self._conditions.speed_sigma
            self._slowness = np.random.default_rng([seed, 0, _SPEEDS]).lognormal(0, sigma, count)
            self._hours = np.random.default_rng([seed, 0, _HOURS]).random(count)

    def waits(self, now: float, positions: np.ndarray | slice = slice(None)) -> np.ndarray:
        """How long until each is online."""
        period = self._conditions.period
        phase = (now / period + self._hours[positions]) % 1
        return np.where(phase < self._conditions.availability, 0, (1 - phase + _NUDGE) * period)

    def _seconds(self, position: int, steps: int) -> float:
        times = self._link_seconds, steps * self._conditions.step_seconds
        return float(self._slowness[position] * (max(times) if self._overlap else sum(times)))

    def attempt(self, position: int, rng: np.random.Generator) -> Attempt:
        conditions, deadline = self._conditions, self._conditions.deadline or math.inf
        work, luck = rng.uniform(conditions.least_work, 1), rng.random()
        steps = math.ceil(work * self._ledger.steps_of(self._ids[position]))
        if conditions.partial_work and steps:
            spare = deadline / self._slowness[position] - self._link_seconds * (not self._overlap)
            steps = max(1, min(steps, int(spare / conditions.step_seconds + _NUDGE)))
        seconds = self._seconds(position, steps)
        late = seconds > deadline * (1 + _NUDGE)
        fate = DROPS if luck < conditions.dropout else IS_LATE if late else REPORTS
        return Attempt(min(seconds, deadline), steps, fate)

    def check_deadline(self) -> None:
        conditions, quickest = self._conditions, math.inf
        if conditions.deadline is None:
            return
        least = 0 if conditions.partial_work else conditions.least_work
        for position, steps in enumerate(map(self._ledger.steps_of, self._ids)):
            if steps:
                quickest = min(quickest, self._seconds(position, math.ceil(least * steps) or 1))
            if quickest <= conditions.deadline * (1 + _NUDGE):
                return
        raise InputError(
            f"No client can meet the deadline of {conditions.deadline:g} s: the quickest needs "
            f"{quickest:.3g} s. Give a later deadline, or less local work."
        )
