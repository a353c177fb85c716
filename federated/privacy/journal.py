"""The rounds that a private run has released, noted beside its key so that no checkpoint undoes it.

A round that is run again from a checkpoint may keep its noise only if it comes out as before: the
difference of two results with one noise has none. Otherwise the run goes on in a new branch, with
new noise and cohorts, and the rounds of the branch that it left count toward ε as well.
"""

import collections
import dataclasses
import math
import secrets
from pathlib import Path

from federated.privacy import keys
from federated.privacy.accounting import Cost
from federated.runtime import backend

_FIRST_BRANCH = "-"


@dataclasses.dataclass
class Place:
    """What a checkpoint holds of the journal."""

    name: str = dataclasses.field(default_factory=lambda: secrets.token_hex(8))
    #: The branches that the run has followed, each with the round at which it took that one.
    path: dict[str, int] = dataclasses.field(default_factory=lambda: {_FIRST_BRANCH: 0})


class Journal:
    """A line for each round: its branch, its number, a keyed digest of its outcome, its cost."""

    def __init__(self, key: bytes, place: Place) -> None:
        self.place, self._key = place, key
        self._rounds: dict[tuple[str, int], tuple[str, Cost]] = {}
        self._file = keys.state_folder() / "rounds" / Path(f"{keys.name_of(key)}.{place.name}").name
        text = self._file.read_bytes() if self._file.exists() else b""
        for line in backend.cluster.bytes_of_lead(text + b"\n").decode().splitlines():
            if line.endswith(";"):  # or else it was cut short, and never released
                branch, round_, digest, rate, multiplier, _ = line.split()
                self._rounds[branch, int(round_)] = digest, (float(rate), float(multiplier))

    @property
    def _branch(self) -> str:
        return next(reversed(self.place.path))

    @property
    def salt(self) -> str:
        """For the draws of this branch."""
        return "" if self._branch == _FIRST_BRANCH else f" {self._branch}"

    def has(self, round_: int) -> bool:
        return (self._branch, round_) in self._rounds

    def dropped(self, done: float = math.inf) -> collections.Counter[Cost]:
        """The rounds that were released and are not the run's, which has `done` so many."""
        path = self.place.path
        ends = dict(zip(path, [*list(path.values())[1:], done + 1], strict=True))
        return collections.Counter(
            cost
            for (branch, round_), (_, cost) in self._rounds.items()
            if round_ >= ends.get(branch, 0)
        )

    def admits(self, round_: int, outcome: object, cost: Cost) -> bool:
        """Notes the round, or opens a new branch if the round came out otherwise before."""
        branch = self._branch
        digest = keys.derive(self._key, f"outcome {branch} {outcome} {cost}").hex()[:16]
        if not self.has(round_) and backend.cluster.is_lead:
            self._file.parent.mkdir(0o700, parents=True, exist_ok=True)
            with self._file.open("a") as file:
                file.write(f"\n{branch} {round_} {digest} {cost[0]} {cost[1]} ;")
        if self._rounds.setdefault((branch, round_), (digest, cost))[0] != digest:
            self.place.path[digest] = round_
        return self._branch == branch
