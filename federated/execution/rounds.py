"""Takes runs through their next rounds, each by the first executor that can."""

import copy
import time
import warnings
from collections.abc import Mapping, Sequence
from typing import Protocol

from federated.execution import chunked, fused
from federated.execution.federation import Federation, Logs
from federated.scheduling.scheduler import RoundPlan

Plans = Mapping[Federation, Sequence[RoundPlan]]


class Executor(Protocol):
    """Computes rounds, and hands each `Outcome` to `Federation.commit`.

    An outcome holds no client's state, only the way to make clients keep theirs. So the states
    may lie on the host, on a device or on the clients' own machines.
    """

    def takes(self, federation: Federation, plan: RoundPlan) -> bool: ...

    def run(self, plans: Plans) -> dict[Federation, list[Logs]]:
        """Runs the first of each run's `plans`, and perhaps more. Returns those rounds' logs."""


_EXECUTORS: Sequence[Executor] = (fused, chunked)


def advance(plans: Plans) -> dict[Federation, list[Logs]]:
    """As `Executor.run`."""
    started, logs = time.perf_counter(), dict[Federation, list[Logs]]()
    before = {one: (one.state, copy.copy(one.ledger.counts)) for one in plans}
    for federation in plans:
        federation.check_model_unchanged()
        federation.left_out.clear()
    for federation in (one for one in plans if one.population.executor):
        logs |= federation.population.executor.run({federation: plans[federation]})
    for executor in _EXECUTORS:
        waiting = ((one, own) for one, own in plans.items() if one not in logs)
        logs |= executor.run({one: own for one, own in waiting if executor.takes(one, own[0])})
    for federation, own in plans.items():
        if not federation.scheduler.releases(logs[federation]):
            federation.state, federation.ledger.counts = before[federation]
            logs |= advance({federation: federation.scheduler.draw(1, own[0].downloads)})
    seconds = (time.perf_counter() - started) / sum(map(len, logs.values()))
    for federation, rows in logs.items():
        for row in rows:
            row["seconds"] = seconds
        if left_out := list(federation.left_out):
            warnings.warn(
                f"Left out for having no data or no finite update: {left_out[:10]}"
                + (" and more." if len(left_out) > 10 else "."),
                RuntimeWarning,
                stacklevel=3,
            )
    return logs
