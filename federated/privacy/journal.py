"""The rounds that a private run has released, noted beside its key so that no checkpoint undoes it.

A round that is run again from a checkpoint may keep its noise only if it comes out as before: the
difference of two results with one noise has none. Otherwise the run goes on in a new branch, with
new noise and cohorts, and the rounds of the branch that it left count toward ε as well.
"""

import collections
import dataclasses
import secrets
from pathlib import Path

from federated.privacy import keys
from federated.runtime import backend

_FIRST_BRANCH = "-"


@dataclasses.dataclass
class Place:
    """What a checkpoint holds of the journal."""

    start: int  # the rounds that were run before it was begun
    name: str = dataclasses.field(default_factory=lambda: secrets.token_hex(8))
    branch: str = _FIRST_BRANCH


class Journal:
    """A line for each round: its branch, its number and a keyed digest of its outcome."""

    def __init__(self, key: bytes, place: Place) -> None:
        self.place, self._key = place, key
        self._outcomes: dict[str, dict[int, str]] = collections.defaultdict(dict)
        self._path = keys.state_folder() / "rounds" / Path(f"{keys.name_of(key)}.{place.name}").name
        text = self._path.read_bytes() if self._path.exists() else b""
        for line in backend.cluster.bytes_of_lead(text + b"\n").decode().splitlines():
            if len(fields := line.split()) == 3:  # or else it was cut short, and never released
                self._outcomes[fields[0]][int(fields[1])] = fields[2]

    @property
    def salt(self) -> str:
        """For the draws of this branch."""
        return "" if self.place.branch == _FIRST_BRANCH else f" {self.place.branch}"

    def has(self, round_: int) -> bool:
        return round_ in self._outcomes[self.place.branch]

    def abandoned(self, done: int) -> int:
        """How many rounds were released in branches that the run, now at round `done`, has left."""
        ahead = sum(round_ > done for round_ in self._outcomes[self.place.branch])
        return sum(map(len, self._outcomes.values())) - ahead - (done - self.place.start)

    def admits(self, round_: int, outcome: object) -> bool:
        """Notes the round, or opens a new branch if the round came out otherwise before."""
        branch = self.place.branch
        digest = keys.derive(self._key, f"outcome {branch} {outcome}").hex()[:16]
        if not self.has(round_) and backend.cluster.is_lead:
            self._path.parent.mkdir(0o700, parents=True, exist_ok=True)
            with self._path.open("a") as file:
                file.write(f"\n{branch} {round_} {digest}")
        if self._outcomes[branch].setdefault(round_, digest) != digest:
            self.place.branch = digest
        return self.place.branch == branch
