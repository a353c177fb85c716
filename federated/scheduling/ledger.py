"""What the loop over rounds counts, and tells the server and the clients.

An export carries a copy of this file and of `sampling`, so both need NumPy alone.
"""

import dataclasses
import math
from collections.abc import Collection, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

from . import sampling

# Fewer in a row could be an unlucky draw of clients that are bad in themselves.
_FAILURES_TO_DIVERGE = 20


class Rates(NamedTuple):
    """What sets a round's learning rates."""

    base: Any  # η_t for each part of the optimizer; with a schedule, the factor on it
    first_step: Any  # the schedule's position at the start of the round
    steps: Any  # how far the round moves it


class Settings(NamedTuple):
    """What the server is told."""

    rates: Rates
    mean_size: Any  # m
    population_weight: Any  # Σ n_i, or N
    noise: Any = ()  # under privacy


class Assignment(NamedTuple):
    """How a client's round differs from the others'."""

    steps: Any
    scale: Any  # on its upload
    staleness: Any
    position: Any  # in the population
    attacks: Any  # 1 or 0


class ClientConfig(NamedTuple):
    """What a client is told."""

    key: Any
    running_mean_size: Any  # m̂
    short_batch: Any  # as long as its last batch, if that is short and cannot be padded
    assignment: Any = ()  # where the run's parts call for one
    secrets: Any = ()  # under row privacy, which the server does not know


class Rules(NamedTuple):
    seed: int
    learning_rate_decay: float
    local_epochs: int
    batch_size: int
    by_size: bool
    local_steps: int | None = None  # in place of the epochs


@dataclasses.dataclass
class Counts:
    rounds: int = 0
    schedule_step: float = 0.0
    reports: int = 0
    reported_examples: int = 0
    last_good_round: int = 0
    failures: tuple[int, ...] = ()  # the positions of the clients drawn since then
    sampler: Any = None  # what a user's sampler keeps


class Ledger:
    """Knows the clients' sizes, in the order in which they joined."""

    def __init__(self, rules: Rules, sizes: Mapping[Hashable, int]) -> None:
        self.rules, self.counts = rules, Counts()
        self.sizes: dict[Hashable, int] = {}
        self.positions: dict[Hashable, int] = {}
        self._examples = self._clients_with_data = self._steps = 0
        self.add(sizes)

    def add(self, sizes: Mapping[Hashable, int]) -> None:
        for id_, size in sizes.items():
            self.sizes[id_], self.positions[id_] = size, len(self.positions)
            self._examples += size
            # Empty clients count nowhere, so that having them changes no result.
            self._clients_with_data += size > 0
            self._steps += self.steps_of(id_)
        self.steps_per_round = self._steps / self._clients_with_data

    def steps_of(self, id_: Hashable) -> int:
        """In a round, if it does all of its work."""
        rules, size = self.rules, self.sizes[id_]
        return size and (
            rules.local_steps or rules.local_epochs * math.ceil(size / rules.batch_size)
        )

    def settings(self, base_rates: Any) -> Settings:
        rules, counts, clients = self.rules, self.counts, self._clients_with_data
        rates = base_rates * rules.learning_rate_decay**counts.rounds
        return Settings(
            Rates(rates, counts.schedule_step, self.steps_per_round),
            self._examples / clients,
            self._examples if rules.by_size else clients,
        )

    def configs(self, cohort: Sequence[Hashable]) -> dict[Hashable, ClientConfig]:
        """In the population's order, and with no short batch."""
        configs, reports, total = {}, self.counts.reports, self.counts.reported_examples
        for id_ in sorted(cohort, key=self.positions.__getitem__):
            size = self.sizes[id_]
            key = sampling.client_key(self.rules.seed, self.counts.rounds + 1, id_)
            configs[id_] = ClientConfig(key, total / reports if reports else size, None)
            reports, total = reports + (size > 0), total + size
        return configs

    def record(self, cohort: Sequence[Hashable], counted: Collection[Hashable]) -> None:
        """Ends a round, in which the server took a step from the `counted` clients, if any."""
        counts = self.counts
        counts.rounds += 1
        counts.schedule_step += self.steps_per_round
        counts.reports += len(counted)
        counts.reported_examples += sum(self.sizes[id_] for id_ in counted)
        if counted:
            counts.last_good_round, counts.failures = counts.rounds, ()
        else:
            counts.failures += tuple(self.positions[id_] for id_ in cohort if self.sizes[id_])

    def record_unseen(self, applied: bool) -> None:
        """Ends a round whose cohort must leave no trace."""
        self.record((), ())
        if applied:
            self.counts.last_good_round, self.counts.failures = self.counts.rounds, ()
        else:
            self.counts.failures += (-1,)

    @property
    def diverged(self) -> bool:
        failures = self.counts.failures
        return (
            len(failures) >= _FAILURES_TO_DIVERGE or len(set(failures)) == self._clients_with_data
        )
