"""Who takes part in each round. Unless a user's sampler draws, rounds can be planned ahead."""

import types
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

from federated.scheduling import sampling
from federated.scheduling.ledger import Ledger

_NONE: Mapping[Any, Any] = types.MappingProxyType({})
_LOSS_BYTES = 4

#: Chooses a cohort, given the ids to choose from, its size, the seed and the round.
Pick = Callable[[Sequence[Hashable], int, int, int], Sequence[Hashable]]


class Traffic(NamedTuple):
    """The bytes of one client in one round."""

    down: int
    up: int


class RoundPlan(NamedTuple):
    """A round, as planned."""

    cohort: Sequence[Hashable]  # those whose reports arrive
    room: int  # for the cohort; the same in most rounds, so that few are compiled
    downloads: int
    steps: Mapping[Hashable, int] = _NONE  # of those that may take fewer than all of theirs
    staleness: Mapping[Hashable, int] = _NONE  # the rounds since a client's download
    noise: Any = ()
    clock: Any = None  # after the round
    losses_sent: int = 0  # to a sampler
    sampler: Any = None  # its state after the round


class Scheduler:
    """On its own, it draws a fixed number of clients uniformly, and all of them report."""

    #: Why no cohort can be chosen by the user, if that is so.
    refusal = ""

    def __init__(self, ledger: Ledger, ids: Sequence[Hashable], traffic: Traffic) -> None:
        self._ledger, self._ids, self._traffic = ledger, ids, traffic

    def most_reports(self, size: int) -> int:
        """In a round, given `clients_per_round`."""
        return size

    def begin(self, size: int, rounds: int) -> None:
        """Before a fit of so many more rounds. It raises `InputError` to refuse."""

    def draw(self, count: int, size: int, pick: Pick = sampling.draw_cohort) -> list[RoundPlan]:
        """The next rounds. Nothing changes until they are booked."""
        first, seed = self._ledger.counts.rounds + 1, self._ledger.rules.seed
        cohorts = (pick(self._ids, size, seed, t) for t in range(first, first + count))
        return [RoundPlan(cohort, size, len(cohort)) for cohort in cohorts]

    def choose(self, cohort: Sequence[Hashable]) -> RoundPlan:
        """The next round, with the user's own cohort."""
        return RoundPlan(cohort, len(cohort), len(cohort))

    def book(
        self, plan: RoundPlan, reported: Collection[Hashable], applied: bool
    ) -> dict[str, Any]:
        """Ends a round, and returns the logs of who took part."""
        in_order = sorted(plan.cohort, key=self._ledger.positions.__getitem__)
        self._ledger.record(in_order, reported if applied else ())
        if plan.sampler is not None:
            self._ledger.counts.sampler = plan.sampler
        return {
            "clients": len(reported),
            "clients_left_out": len(plan.cohort) - len(reported),
            "bytes_down": plan.downloads * self._traffic.down,
            "bytes_up": len(reported) * self._traffic.up + plan.losses_sent * _LOSS_BYTES,
        }

    def releases(self, rounds: Sequence[dict[str, Any]]) -> bool:
        """Whether the rounds just booked, of these logs, may be shown. If not they are undone."""
        return True

    def left_out(self, plan: RoundPlan, reported: Collection[Hashable]) -> list[Hashable]:
        """Those to warn of."""
        good = set(reported)
        return [id_ for id_ in plan.cohort if id_ not in good]

    def report(self) -> dict[str, Any] | None:
        """Under privacy, what has been spent."""
        return None

    def save_state(self) -> Any:
        """Plain data for a checkpoint."""
        return None

    def restore_state(self, state: Any) -> None:
        """Takes what `save_state` returned."""
