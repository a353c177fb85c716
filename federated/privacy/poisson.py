"""The scheduler of a private run: secret cohorts, secret noise, and the account of ε."""

import dataclasses
import math
import warnings
from collections import Counter
from collections.abc import Collection, Hashable, Sequence
from typing import Any

import numpy as np

from federated.privacy import accounting, keys
from federated.privacy.accounting import Cost
from federated.privacy.journal import Journal, Place
from federated.privacy.mechanism import SECRET, Noise, Privacy
from federated.runtime import backend
from federated.scheduling.ledger import Ledger
from federated.scheduling.scheduler import Pick, RoundPlan, Scheduler, Traffic
from tfgda.errors import InputError

_ROUNDING = 1e-9


class PoissonScheduler(Scheduler):
    """Each client joins each round on its own, with the same chance. The logs never say who did."""

    refusal = (
        "Under privacy no cohort can be chosen: ε holds for secret Poisson draws. Use fit, with "
        "no sampler."
    )

    def __init__(
        self, ledger: Ledger, ids: Sequence[Hashable], traffic: Traffic, privacy: Privacy
    ) -> None:
        super().__init__(ledger, ids, traffic)
        if privacy.delta > 1 / len(ids):
            raise InputError(
                f"With {len(ids):,} clients, δ = {privacy.delta:g} would allow publishing one's "
                f"data outright. Give a delta of at most 1/{len(ids)}."
            )
        self._privacy, self.multiplier = privacy, privacy.noise_multiplier
        self._key = backend.cluster.bytes_of_lead(privacy._key or keys.new())
        self._spent: dict[float, int] = {}
        self._planned = privacy.rounds
        self._journal: Journal | None = None  # from the first checkpoint on
        self._dropped: Counter[Cost] = Counter()

    def _own(self, multiplier: float | None) -> Counter[Cost]:
        return Counter({(rate, multiplier or 0.0): count for rate, count in self._spent.items()})

    def _epsilon(self, dropped: Counter[Cost]) -> float:
        return accounting.epsilon(self._own(self.multiplier) + dropped, self._privacy.delta)

    def report(self) -> dict[str, Any]:
        # With those that a checkpoint has undone, and that the run has not reached again.
        dropped = self._journal.dropped(self._ledger.counts.rounds) if self._journal else Counter()
        report: dict[str, Any] = {"epsilon": self._epsilon(dropped), "delta": self._privacy.delta}
        if self.multiplier is not None:
            report["noise_multiplier"] = self.multiplier
        if (path := keys.path_of(keys.name_of(self._key))).exists():
            report["key_file"] = str(path)
        return report

    def most_reports(self, size: int) -> int:
        return min(len(self._ids), size + 10 + 10 * math.isqrt(size))

    def begin(self, size: int, rounds: int) -> None:
        privacy, rate = self._privacy, size / len(self._ids)
        if privacy.epsilon is None or not rounds:
            return
        multiplier = self.multiplier
        if not self._spent:
            self._planned = planned = privacy.rounds or rounds
            multiplier = accounting.least_multiplier(privacy.epsilon, rate, planned, privacy.delta)
        spent = self._own(multiplier) + Counter({(rate, multiplier or 0.0): rounds})
        end = accounting.epsilon(spent, privacy.delta)
        if end > privacy.epsilon + _ROUNDING:
            raise InputError(
                f"{rounds} more rounds would bring ε to {end:.4g}, past the {privacy.epsilon:g} "
                "that the noise was chosen for. In a new run, give Privacy all rounds as `rounds`."
            )
        self.multiplier = multiplier

    def draw(self, count: int, size: int, pick: Pick | None = None) -> list[RoundPlan]:
        first = self._ledger.counts.rounds + 1
        # Rounds that were run before are checked one by one.
        count = 1 if self._journal and self._journal.has(first) else count
        return [self._draw(round_, size) for round_ in range(first, first + count)]

    def _draw(self, round_: int, size: int) -> RoundPlan:
        clients, name = len(self._ids), f"{round_}{self._journal.salt if self._journal else ''}"
        rng = np.random.default_rng(int.from_bytes(keys.derive(self._key, f"cohort {name}")))
        # The same in distribution as a coin for each client, at the cost of the cohort alone.
        positions = rng.choice(clients, rng.binomial(clients, size / clients), replace=False)
        key = np.frombuffer(keys.derive(self._key, f"noise {name}"), "<i4", 2)
        usual = min(clients, size + math.ceil(2 * math.sqrt(size)))
        room = usual if len(positions) <= usual else len(positions)
        cohort = [self._ids[position] for position in positions]
        highest = self._privacy._highest_clip(self.multiplier or 0, size, self._planned, round_)
        return RoundPlan(cohort, room, size, noise=Noise(key, self.multiplier, size, highest))

    def book(
        self, plan: RoundPlan, reported: Collection[Hashable], applied: bool
    ) -> dict[str, Any]:
        self._ledger.record_unseen(applied)
        size = plan.downloads
        self._spent[size / len(self._ids)] = self._spent.get(size / len(self._ids), 0) + 1
        return {
            "epsilon": self._epsilon(self._dropped),
            "clients": size,
            "bytes_down": size * self._traffic.down,
            "bytes_up": size * self._traffic.up,
        }

    def releases(self, rounds: Sequence[dict[str, Any]]) -> bool:
        journal, done = self._journal, self._ledger.counts.rounds - len(rounds)
        for round_, logs in enumerate(rounds, done + 1):
            outcome = logs.pop(SECRET), logs["cloud_norm"], logs["client_learning_rate"]
            rate = logs["clients"] / len(self._ids)
            if journal and not journal.admits(round_, outcome, (rate, self.multiplier or 0.0)):
                self._spent[rate] -= 1
                self._dropped = journal.dropped()
                warnings.warn(
                    f"Round {round_} was run before and came out otherwise, so the run goes on "
                    f"with new noise. Its ε also counts the {self._dropped.total()} dropped "
                    "rounds.",
                    stacklevel=2,
                )
                return False
        return True

    def left_out(self, plan: RoundPlan, reported: Collection[Hashable]) -> list[Hashable]:
        return []

    def save_state(self) -> Any:
        if self._privacy._key is None:
            keys.save(self._key)
        if self._journal is None:
            self._journal = Journal(self._key, Place())
        state = {"key": keys.name_of(self._key), "multiplier": self.multiplier}
        place = dataclasses.asdict(self._journal.place)
        return state | {"spent": self._spent, "planned": self._planned, "journal": place}

    def restore_state(self, state: Any) -> None:
        key = keys.recovered(state["key"], self._privacy._key)
        self._key, self.multiplier, self._spent = key, state["multiplier"], state["spent"]
        self._planned, self._journal = state["planned"], Journal(key, Place(**state["journal"]))
        self._dropped = self._journal.dropped()
