"""Schedulers with a simulated clock: rounds that wait for their clients, and rounds that do not."""

import heapq
import statistics
from collections.abc import Collection, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from federated.scheduling import sampling
from federated.scheduling.conditions import Conditions
from federated.scheduling.devices import DROPS, IS_LATE, REPORTS, Devices
from federated.scheduling.ledger import Ledger
from federated.scheduling.scheduler import Pick, RoundPlan, Scheduler, Traffic
from tfgda.errors import InputError

_STREAM = 4
_QUICK_TRIES = 32
# A buffer that so many arrivals for each client at work have not filled is taken as it is.
_PATIENCE = 100


class Flight(NamedTuple):
    """A client at work."""

    arrival: float
    position: int
    downloaded_after: int  # rounds
    steps: int
    fate: int


class Clock(NamedTuple):
    """After a round."""

    now: float = 0.0
    flights: tuple[Flight, ...] = ()
    dropped: int = 0
    late: int = 0
    wasted_uploads: int = 0


class SynchronousScheduler(Scheduler):
    """A round lasts until its last client has reported, would have, or has passed the deadline."""

    def __init__(
        self,
        ledger: Ledger,
        ids: Sequence[Hashable],
        traffic: Traffic,
        conditions: Conditions,
        overlap: bool,
    ) -> None:
        super().__init__(ledger, ids, traffic)
        self._conditions, self._clock = conditions, Clock()
        self._devices = Devices(conditions, ledger, ids, traffic, overlap)

    def _rng(self, round_: int) -> np.random.Generator:
        return np.random.default_rng([self._ledger.rules.seed, round_, _STREAM])

    def begin(self, size: int, rounds: int) -> None:
        self._devices.meet_newcomers()
        self._devices.check_deadline()

    def draw(self, count: int, size: int, pick: Pick = sampling.draw_cohort) -> list[RoundPlan]:
        self._devices.meet_newcomers()
        plans, clock = [], self._clock
        for round_ in range(self._ledger.counts.rounds + 1, self._ledger.counts.rounds + 1 + count):
            plans.append(self._draw(round_, size, clock, pick))
            clock = plans[-1].clock
        return plans

    def _draw(self, round_: int, size: int, clock: Clock, pick: Pick) -> RoundPlan:
        online, now = self._ids, clock.now
        if self._conditions.availability < 1:
            now += float(self._devices.waits(now).min())
            online = [
                self._ids[at] for at in np.flatnonzero(self._devices.waits(now) == 0).tolist()
            ]
        drawn = pick(online, min(size, len(online)), self._ledger.rules.seed, round_)
        return self._wait_for(drawn, round_, now)._replace(room=size)

    def choose(self, cohort: Sequence[Hashable]) -> RoundPlan:
        self._devices.meet_newcomers()
        return self._wait_for(cohort, self._ledger.counts.rounds + 1, self._clock.now)

    def _wait_for(self, cohort: Sequence[Hashable], round_: int, now: float) -> RoundPlan:
        rng, positions = self._rng(round_), map(self._ledger.positions.__getitem__, cohort)
        attempts = {self._ids[at]: self._devices.attempt(at, rng) for at in sorted(positions)}
        steps = {id_: own.steps for id_, own in attempts.items() if own.fate == REPORTS}
        seconds, _, fates = zip(*attempts.values(), strict=True)
        clock = Clock(now + max(seconds), (), fates.count(DROPS), fates.count(IS_LATE))
        return RoundPlan(list(steps), len(attempts), len(attempts), steps, clock=clock)

    def book(
        self, plan: RoundPlan, reported: Collection[Hashable], applied: bool
    ) -> dict[str, Any]:
        self._clock = clock = plan.clock
        logs = super().book(plan, reported, applied)
        logs["bytes_up"] += clock.wasted_uploads * self._traffic.up
        return logs | {
            "clients_dropped": clock.dropped,
            "clients_late": clock.late,
            "simulated_seconds": clock.now,
        }

    def save_state(self) -> Any:
        return self._clock.now, list(map(tuple, self._clock.flights))

    def restore_state(self, state: Any) -> None:
        self._clock = Clock(state[0], tuple(Flight(*flight) for flight in state[1]))


class BufferedScheduler(SynchronousScheduler):
    """Clients come and go, and a round ends when its buffer is full.

    With `reads_latest`, a client meets the server's latest model as it reports, so none is stale.
    """

    refusal = "With a buffer, the clock decides who reports in a round. Use fit, with no sampler."

    def __init__(self, *arguments: Any, reads_latest: bool) -> None:
        super().__init__(*arguments)
        self._reads_latest, self._buffer = reads_latest, self._conditions.buffer or 1

    def begin(self, size: int, rounds: int) -> None:
        at_work = min(size, sum(map(bool, self._ledger.sizes.values())))
        if self._buffer > at_work:
            raise InputError(
                f"The buffer of {self._buffer} reports is larger than the {at_work} clients that "
                "work at once. Give a smaller buffer, or a larger clients_per_round."
            )
        super().begin(size, rounds)

    def _next_free(
        self, now: float, busy: set[int], rng: np.random.Generator
    ) -> tuple[float, int | None]:
        """A uniform draw from the free clients that are online soonest, and how soon that is."""
        sizes, ids, waits = self._ledger.sizes, self._ids, self._devices.waits
        tries = rng.integers(len(ids), size=_QUICK_TRIES)
        for position, wait in zip(tries.tolist(), waits(now, tries), strict=True):
            if not wait and position not in busy and sizes[ids[position]]:
                return 0.0, position
        each = np.where(np.fromiter(sizes.values(), bool), waits(now), np.inf)
        each[list(busy)] = np.inf
        soonest = float(each.min())
        return soonest, None if soonest else int(rng.choice(np.flatnonzero(each == 0)))

    def _draw(self, round_: int, size: int, clock: Clock, pick: Pick) -> RoundPlan:
        rng, now, flights = self._rng(round_), clock.now, list(clock.flights)
        # Those that have reported wait for the step, and so stay busy.
        busy, downloads = {flight.position for flight in flights}, 0
        steps, staleness = dict[Hashable, int](), dict[Hashable, int]()
        lost, too_stale = list[int](), 0
        while len(steps) < self._buffer and len(lost) + too_stale < _PATIENCE * size:
            wait, position = (
                (np.inf, None) if flights[size - 1 :] else self._next_free(now, busy, rng)
            )
            if position is not None:
                seconds, *rest = self._devices.attempt(position, rng)
                heapq.heappush(flights, Flight(now + seconds, position, round_ - 1, *rest))
                busy.add(position)
                downloads += 1
            elif not flights or now + wait < flights[0].arrival:
                now += wait
            else:
                flight = heapq.heappop(flights)
                now, id_ = flight.arrival, self._ids[flight.position]
                behind = 0 if self._reads_latest else round_ - 1 - flight.downloaded_after
                if flight.fate == REPORTS and behind <= self._conditions.max_staleness:
                    steps[id_], staleness[id_] = flight.steps, behind
                    continue
                busy.remove(flight.position)
                too_stale += flight.fate == REPORTS
                lost += [flight.fate] * (flight.fate != REPORTS)
        late = lost.count(IS_LATE) + too_stale
        after = Clock(now, tuple(flights), lost.count(DROPS), late, too_stale)
        return RoundPlan(list(steps), self._buffer, downloads, steps, staleness, clock=after)

    def book(
        self, plan: RoundPlan, reported: Collection[Hashable], applied: bool
    ) -> dict[str, Any]:
        staleness = statistics.fmean(plan.staleness.values() or [0])
        return super().book(plan, reported, applied) | {"staleness": staleness}
