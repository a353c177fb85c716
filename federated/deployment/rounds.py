"""The executor and the scheduler of rounds whose clients are sites on other machines."""

import time
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from federated.deployment import wire
from federated.deployment.network import Network, Sum, checked
from federated.execution.federation import Federation, Logs, Outcome
from federated.round.messages import to_logs
from federated.runtime.halves import Halves
from federated.scheduling import sampling
from federated.scheduling.ledger import Ledger
from federated.scheduling.scheduler import Pick, RoundPlan, Scheduler, Traffic

#: A site keeps the states after so many of its rounds, since the server may fall back a checkpoint.
_STATES_KEPT = 3


def state_name(request: Mapping[str, Any]) -> str:
    """Of the state that a site has after this round. Other inputs give another name."""
    return wire.digest(wire.dumps([request[part] for part in ("state", "config", "digest")]))


class Rounds:
    """A site's new state counts only once the server names it in a later request.

    Attributes:
        states: for each site, the names of its states after its last few rounds that counted.
        cohorts: who took part in each round.
        pinned: for each site, the names of other states that it must keep.
    """

    def __init__(self, network: Network, names: Sequence[str], quorum: int | None) -> None:
        self._network, self._names, self._quorum = network, names, quorum
        self.states: dict[str, list[str]] = {name: [] for name in names}
        self.cohorts: list[list[str]] = []
        self.pinned: Mapping[str, Sequence[str | None]] = {}
        self._halves: Halves | None = None

    def scheduler(self, ledger: Ledger, ids: Sequence[Hashable], traffic: Traffic) -> Scheduler:
        return _Scheduler(self, ledger, ids, traffic)

    def quorum(self, drawn: int) -> int:
        return max(min(self._quorum or drawn // 2 + 1, drawn), 2 if self._network.is_secure else 1)

    def state_of(self, name: str) -> str | None:
        return next(reversed(self.states[name]), None)

    def draw(self, size: int, seed: int, round_: int) -> RoundPlan:
        """As a simulation draws, if all are there."""
        there = self._network.wait_for(self._names, self.quorum(size))
        cohort = sampling.draw_cohort(there, min(size, len(there)), seed, round_)
        return RoundPlan(cohort, size, len(cohort))

    def run(self, plans: Mapping[Federation, Sequence[RoundPlan]]) -> dict[Federation, list[Logs]]:
        ((federation, (plan, *_)),) = plans.items()
        ledger = federation.ledger
        while (outcome := self._attempt(federation, plan)) is None:
            time.sleep(1)
            plan = self.draw(plan.room, ledger.rules.seed, ledger.counts.rounds + 1)
        return {federation: federation.commit(outcome)}

    def _requests(self, federation: Federation, plan: RoundPlan, download: Any) -> dict[Any, Any]:
        configs, requests = federation.configs(plan, federation.ledger), {}
        shared = {
            "kind": "round",
            "download": download,
            "digest": wire.digest(wire.dumps(download)),
        }
        for name in map(str, federation.in_work_order(plan.cohort)):
            config = [
                np.asarray(configs[name].key, "int32"),
                float(configs[name].running_mean_size),
            ]
            kept = [*self.states[name], *self.pinned.get(name, ())]
            own = {"state": self.state_of(name), "config": config, "keep": kept}
            requests[name] = shared | own | {"round": federation.ledger.counts.rounds + 1}
        return requests

    def _attempt(self, federation: Federation, plan: RoundPlan) -> Outcome | None:
        self._halves = halves = self._halves or Halves(federation.process.next, federation.runtime)
        known, download = halves.begin(*federation.public_arguments(plan)[1][:3])
        (_, terms, rows), fewest = halves.forms, self.quorum(plan.room)

        def read(own: Any) -> dict[str, Any]:
            return {
                "rows": checked(own["rows"], rows),
                **{n: own[n] is True for n in ("good", "spent")},
            }

        requests = self._requests(federation, plan, download)
        found: Sum | None = self._network.add_up(
            requests, terms, fewest, read, sum(one.nbytes for one in rows)
        )
        if found is None:
            return None
        answered = [name for name in requests if name in found.own]
        cohort = [n for n in map(str, plan.cohort) if n in answered and not found.own[n]["spent"]]
        if len(answered) < len(requests) and federation.run.algorithm.unequal == "rescale":
            # In this form a site's step depends on the sizes of those before it in the cohort.
            return self._attempt(
                federation, plan._replace(cohort=answered, downloads=len(answered))
            )
        state, metrics = halves.finish(
            known, found.totals, [found.own[n]["rows"] for n in answered]
        )

        def keep(counted: Any) -> None:
            self.cohorts.append(list(map(str, cohort)))
            for name in counted:
                self.states[name] = [*self.states[name], state_name(requests[name])][-_STATES_KEPT:]

        logs = to_logs(metrics) | {"clients_dropped": plan.room - len(answered)}
        reported = [name for name in answered if found.own[name]["good"]]
        return Outcome(state, [(plan._replace(cohort=cohort), reported, logs)], keep)


class _Scheduler(Scheduler):
    def __init__(
        self, rounds: Rounds, ledger: Ledger, ids: Sequence[Hashable], traffic: Traffic
    ) -> None:
        super().__init__(ledger, ids, traffic)
        self._rounds = rounds

    def draw(self, count: int, size: int, pick: Pick = sampling.draw_cohort) -> list[RoundPlan]:
        return [self._rounds.draw(size, self._ledger.rules.seed, self._ledger.counts.rounds + 1)]

    def save_state(self) -> Any:
        return {"states": self._rounds.states, "cohorts": self._rounds.cohorts}

    def restore_state(self, state: Any) -> None:
        self._rounds.states, self._rounds.cohorts = state["states"], state["cohorts"]
