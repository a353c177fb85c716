"""Each client's secret batches and noise under row privacy, and its account of ε."""

import collections
import math
import os
from collections.abc import Hashable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from federated.privacy import accounting, keys
from federated.privacy.rows import RowPrivacy
from federated.runtime import backend
from federated.scheduling import sampling
from federated.scheduling.ledger import Ledger
from federated.scheduling.scheduler import RoundPlan, Scheduler, Traffic
from federated.training.private_steps import Secrets
from tfgda.errors import InputError

_USUAL_CLIP, _CLIENTS_LOGGED = 1.0, 3


def _rate(batch_size: int, units: int) -> float:
    """Rounded up to two digits, so that clients of like sizes share the accountant's work."""
    step = 10.0 ** (math.floor(math.log10(batch_size / units)) - 1)
    return min(1.0, round(math.ceil(batch_size / units / step - 1e-9) * step, 12))


class Account:
    """One client's. A unit is a row, or a group of rows."""

    def __init__(self, groups: np.ndarray, steps: int, batch_size: int) -> None:
        self._rows = np.argsort(groups, kind="stable")
        _, self._starts, self._sizes = np.unique(groups[self._rows], True, return_counts=True)
        self.units, self.steps = len(self._sizes), steps
        self.rate = _rate(batch_size, self.units)
        #: The noise multiplier of each round that was released, by the digest of its inputs.
        self.released: dict[str, float] = {}

    def epsilon(self, delta: float) -> float:
        rounds = collections.Counter(self.released.values())
        spent = {(self.rate, multiplier): n * self.steps for multiplier, n in rounds.items()}
        return accounting.epsilon(spent, delta)

    def batches(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """The rows of all steps, and where each step's start, with the end of the last."""
        cells = self.steps * self.units
        # The same in distribution as a coin for each unit in each step.
        drawn = np.sort(rng.choice(cells, rng.binomial(cells, self.rate), replace=False))
        steps, units = np.divmod(drawn, self.units)
        rows = self._rows[self._starts[units] + rng.integers(self._sizes[units])]
        return rows, np.searchsorted(steps, np.arange(self.steps + 1))


class RowScheduler(Scheduler):
    """Cohorts are public. A client that has spent its ε sits out.

    A round's secrets follow from the key and a digest of all its inputs. So a round that is run
    again gives what it gave before, and costs nothing. With other inputs it is a new round.
    """

    def __init__(
        self, ledger: Ledger, ids: Sequence[Hashable], traffic: Traffic, privacy: RowPrivacy
    ) -> None:
        super().__init__(ledger, ids, traffic)
        self._privacy, self._last = privacy, 0
        self._file: Path | None = None
        self._key = backend.cluster.bytes_of_lead(privacy._key or keys.new())
        self.allowed = 0  # the rounds that each client's ε is spread over
        self._accounts = {id_: self._account(id_) for id_ in ids if ledger.sizes[id_]}
        most = max(one.units for one in self._accounts.values())
        if privacy.delta > 1 / most:
            raise InputError(
                f"With {most:,} rows or groups at a client, δ = {privacy.delta:g} would allow "
                f"publishing one outright. Give a delta of at most 1/{most}."
            )
        # One length for all clients and rounds, so that one program serves them.
        usual = max(one.steps * one.units * one.rate for one in self._accounts.values())
        self._room = math.ceil(usual + 8 * math.sqrt(usual) + 8)
        self._most_steps = max(one.steps for one in self._accounts.values())

    def _account(self, id_: Hashable) -> Account:
        given, size = self._privacy._groups, self._ledger.sizes[id_]
        groups = np.arange(size) if given is None else np.asarray(given.get(id_, ()))
        if groups.shape != (size,):
            raise InputError(f"groups must have a value for each of the {size:,} rows of {id_!r}.")
        return Account(groups, self._ledger.steps_of(id_), self._ledger.rules.batch_size)

    def begin(self, size: int, rounds: int) -> None:
        done = self._ledger.counts.rounds
        planned = self._privacy.rounds or rounds
        if rounds and not self.allowed:
            self.allowed = most_visits(self._ids, size, self._ledger.rules.seed, done, planned)
            self._last = done + planned
        if rounds and done + rounds > self._last:
            raise InputError(
                f"The noise was chosen for {self._last} rounds, and more would pass ε = "
                f"{self._privacy.epsilon:g}. In a new run, give RowPrivacy all rounds as `rounds`."
            )

    def choose(self, cohort: Sequence[Hashable]) -> RoundPlan:
        if not self.allowed and not self._privacy.rounds:
            raise InputError("Without fit, RowPrivacy needs the `rounds` that ε is spread over.")
        self.begin(len(self._ids), 1)
        return super().choose(cohort)

    def secrets(self, id_: Hashable, inputs: str, learning_rate: float) -> tuple[Secrets, bool]:
        """For a round with this digest of its `inputs`, and whether the client may take part."""
        account, privacy = self._accounts.get(id_), self._privacy
        if not account or (self._is_spent(id_) and inputs not in account.released):
            return self._padded(
                np.zeros(0), np.zeros(1), np.zeros(3, "int32"), 1.0, 0.0, 1.0
            ), False
        steps, expected = self.allowed * account.steps, account.rate * account.units
        multiplier = accounting.least_multiplier(
            privacy.epsilon, account.rate, steps, privacy.delta
        )
        self._note(id_, inputs, multiplier)
        clip = privacy.clip or _USUAL_CLIP
        if privacy.weight_noise and not privacy.clip:
            # The steps' noises add up as a random walk.
            walk = learning_rate * multiplier * math.sqrt(steps) / expected
            clip = min(clip, privacy.weight_noise / walk) if walk else clip
        seed, key = (keys.derive(self._key, f"{use} {id_!r} {inputs}") for use in ("rows", "noise"))
        rows, starts = account.batches(np.random.default_rng(int.from_bytes(seed)))
        noise = np.frombuffer(key, "<i4", 3)
        return self._padded(rows, starts, noise, clip, multiplier, expected), True

    def _padded(self, rows: np.ndarray, starts: np.ndarray, *rest: Any) -> Secrets:
        rows = np.pad(rows, (0, max(self._room - len(rows), 0))).astype("int32")
        starts = np.pad(starts, (0, self._most_steps + 1 - len(starts)), "edge").astype("int32")
        return Secrets(rows, starts, *rest)

    def _note(self, id_: Hashable, inputs: str, multiplier: float) -> None:
        """On disk before the round is computed, so that no kill loses it."""
        if inputs not in (released := self._accounts[id_].released):
            released[inputs] = multiplier
            self._write([(id_, inputs, multiplier)])

    def _write(self, lines: Sequence[tuple[Hashable, str, float]]) -> None:
        if self._file and backend.cluster.is_lead:
            with self._file.open("a") as file:
                file.writelines(f"\n{self._ledger.positions[i]} {d} {z!r} ;" for i, d, z in lines)
                file.flush()
                os.fsync(file.fileno())

    def keep_in(self, path: Path, key: bytes) -> None:
        """From now on its rounds are noted in this file. Those that are there already count."""
        own = [
            (i, *one) for i, account in self._accounts.items() for one in account.released.items()
        ]
        text = path.read_bytes() if path.exists() else b""
        for line in backend.cluster.bytes_of_lead(text + b"\n").decode().splitlines():
            if line.endswith(";"):  # or else it was cut short, and never released
                position, inputs, multiplier, _ = line.split()
                self._accounts[self._ids[int(position)]].released[inputs] = float(multiplier)
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        self._file, self._key = path, key
        self._write(own)

    def book(self, plan: RoundPlan, reported: Any, applied: bool) -> dict[str, Any]:
        busiest = sorted(self._accounts.values(), key=lambda one: (len(one.released), one.rate))
        spent = max(one.epsilon(self._privacy.delta) for one in busiest[-_CLIENTS_LOGGED:])
        # One that sits out has not failed, and is no sign that the run diverges.
        able = [id_ for id_ in plan.cohort if id_ in reported or not self._is_spent(id_)]
        return super().book(plan._replace(cohort=able), reported, applied) | {"epsilon": spent}

    def _is_spent(self, id_: Hashable) -> bool:
        return id_ not in self._accounts or len(self._accounts[id_].released) >= self.allowed

    def report(self) -> dict[str, Any]:
        delta = self._privacy.delta
        spent = {id_: account.epsilon(delta) for id_, account in self._accounts.items()}
        report = {"epsilon": max(spent.values()), "delta": delta, "epsilon_by_client": spent}
        if (path := keys.path_of(keys.name_of(self._key))).exists():
            report["key_file"] = str(path)
        return report

    def _keep_beside_key(self, key: bytes) -> None:
        self.keep_in(keys.state_folder() / "rounds" / f"{keys.name_of(key)}.rows", key)

    def save_state(self) -> Any:
        if self._privacy._key is None:
            keys.save(self._key)
        if self._file is None:
            self._keep_beside_key(self._key)
        return {"key": keys.name_of(self._key), "allowed": self.allowed, "last": self._last}

    def restore_state(self, state: Any) -> None:
        self.allowed, self._last = state["allowed"], state["last"]
        self._keep_beside_key(keys.recovered(state["key"], self._privacy._key))


def most_visits(ids: Sequence[Hashable], size: int, seed: int, done: int, rounds: int) -> int:
    """How often the busiest client is drawn in the next rounds."""
    cohorts = (sampling.draw_cohort(ids, size, seed, done + t + 1) for t in range(rounds))
    return max(collections.Counter(id_ for cohort in cohorts for id_ in cohort).values())
