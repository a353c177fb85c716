"""Who takes part in each round. No draw depends on a result, so rounds can be planned ahead."""

import types
from collections.abc import Collection, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

from federated.clients import sampling
from federated.clients.ledger import Ledger

_NONE: Mapping[Any, Any] = types.MappingProxyType({})


class Traffic(NamedTuple):
    """The bytes of one client in one round."""

    down: int
    up: int


class Turnout(NamedTuple):
    """A round, as planned."""

    cohort: Sequence[Hashable]  # those whose reports arrive
    seats: int  # room for the cohort that is the same in most rounds, so that few are compiled
    downloads: int
    steps: Mapping[Hashable, int] = _NONE  # of those that may take fewer than all of theirs
    staleness: Mapping[Hashable, int] = _NONE  # the rounds since a client's download
    noise: Any = ()
    clock: Any = None  # after the round


class Roster:
    """On its own, it draws a fixed number of clients uniformly, and all of them report."""

    def __init__(self, ledger: Ledger, ids: Sequence[Hashable], traffic: Traffic) -> None:
        self._ledger, self._ids, self._traffic = ledger, ids, traffic

    def most_reports(self, size: int) -> int:
        """In a round, given `clients_per_round`."""
        return size

    def begin(self, size: int, rounds: int) -> None:
        """Before a fit of so many more rounds. It raises `InputError` to refuse."""

    def draw(self, count: int, size: int) -> list[Turnout]:
        """The next rounds. Nothing changes until they are booked."""
        first, seed = self._ledger.counts.rounds + 1, self._ledger.rules.seed
        rounds = range(first, first + count)
        return [Turnout(sampling.draw_cohort(self._ids, size, seed, t), size, size) for t in rounds]

    def choose(self, cohort: Sequence[Hashable]) -> Turnout:
        """The next round, with the user's own cohort."""
        return Turnout(cohort, len(cohort), len(cohort))

    def book(
        self, turnout: Turnout, reported: Collection[Hashable], applied: bool
    ) -> dict[str, Any]:
        """Ends a round, and returns the logs of who took part."""
        in_order = sorted(turnout.cohort, key=self._ledger.positions.__getitem__)
        self._ledger.record(in_order, reported if applied else ())
        return {
            "clients": len(reported),
            "clients_left_out": len(turnout.cohort) - len(reported),
            "bytes_down": turnout.downloads * self._traffic.down,
            "bytes_up": len(reported) * self._traffic.up,
        }

    def releases(self, rounds: Sequence[dict[str, Any]]) -> bool:
        """Whether the rounds just booked, of these logs, may be shown. If not they are undone."""
        return True

    def left_out(self, turnout: Turnout, reported: Collection[Hashable]) -> list[Hashable]:
        """Those to warn of."""
        good = set(reported)
        return [id_ for id_ in turnout.cohort if id_ not in good]

    def save_state(self) -> Any:
        """Plain data for a checkpoint."""
        return None

    def restore_state(self, state: Any) -> None:
        """Takes what `save_state` returned."""
