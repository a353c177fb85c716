"""The roster of a private run: secret cohorts, secret noise, and the account of what is spent."""

import math
from collections.abc import Collection, Hashable, Sequence
from typing import Any

import numpy as np

from federated.clients.ledger import Ledger
from federated.clients.roster import Roster, Traffic, Turnout
from federated.privacy import accounting, keys
from federated.privacy.mechanism import Noise, Privacy
from federated.runtime import backend
from tfgda.errors import InputError

_ROUNDING = 1e-9


class PoissonRoster(Roster):
    """Each client joins each round on its own, with the same chance. The logs never say who did."""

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

    def _epsilon(self) -> float:
        return accounting.epsilon(self._spent.items(), self.multiplier or 0.0, self._privacy.delta)

    def report(self) -> dict[str, Any]:
        report: dict[str, Any] = {"epsilon": self._epsilon(), "delta": self._privacy.delta}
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
            planned = privacy.rounds or rounds
            multiplier = accounting.least_multiplier(privacy.epsilon, rate, planned, privacy.delta)
        spent = [*self._spent.items(), (rate, rounds)]
        end = accounting.epsilon(spent, multiplier or 0.0, privacy.delta)
        if end > privacy.epsilon + _ROUNDING:
            raise InputError(
                f"{rounds} more rounds would bring ε to {end:.4g}, past the {privacy.epsilon:g} "
                "that the noise was chosen for. In a new run, give Privacy all rounds as `rounds`."
            )
        self.multiplier = multiplier

    def draw(self, count: int, size: int) -> list[Turnout]:
        first = self._ledger.counts.rounds + 1
        return [self._draw(round_, size) for round_ in range(first, first + count)]

    def _draw(self, round_: int, size: int) -> Turnout:
        clients = len(self._ids)
        rng = np.random.default_rng(int.from_bytes(keys.derive(self._key, f"cohort {round_}")))
        # The same in distribution as a coin for each client, at the cost of the cohort alone.
        positions = rng.choice(clients, rng.binomial(clients, size / clients), replace=False)
        key = np.frombuffer(keys.derive(self._key, f"noise {round_}"), "<i4", 2)
        usual = min(clients, size + math.ceil(2 * math.sqrt(size)))
        seats = usual if len(positions) <= usual else len(positions)
        cohort = [self._ids[position] for position in positions]
        return Turnout(cohort, seats, size, noise=Noise(key, self.multiplier, size))

    def choose(self, cohort: Sequence[Hashable]) -> Turnout:
        raise InputError(
            "Under privacy no cohort can be chosen: ε holds for secret Poisson draws. Use fit."
        )

    def book(
        self, turnout: Turnout, reported: Collection[Hashable], applied: bool
    ) -> dict[str, Any]:
        self._ledger.record_unseen(applied)
        size = turnout.downloads
        self._spent[size / len(self._ids)] = self._spent.get(size / len(self._ids), 0) + 1
        return {
            "epsilon": self._epsilon(),
            "clients": size,
            "bytes_down": size * self._traffic.down,
            "bytes_up": size * self._traffic.up,
        }

    def left_out(self, turnout: Turnout, reported: Collection[Hashable]) -> list[Hashable]:
        return []

    def save_state(self) -> Any:
        if self._privacy._key is None:
            keys.save(self._key)
        return {"key": keys.name_of(self._key), "multiplier": self.multiplier, "spent": self._spent}

    def restore_state(self, state: Any) -> None:
        key = backend.cluster.bytes_of_lead(self._privacy._key or keys.load(state["key"]) or b"?")
        if keys.name_of(key) != state["key"]:
            raise InputError(
                "This private run resumes only with its own secret key. Give Privacy that key, or "
                f"copy {keys.path_of(state['key'])} from the machine that began it."
            )
        self._key, self.multiplier, self._spent = key, state["multiplier"], state["spent"]
