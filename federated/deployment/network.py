"""The server's requests to its sites, with a deadline, and a check of each reply."""

import math
import time
import warnings
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from federated.deployment import fixed_point, wire
from federated.deployment.flower import records, secure_sum
from federated.deployment.flower.link import Link
from tfgda import files
from tfgda.errors import InputError, some

Arrays = list[np.ndarray]
#: Reads what a site sent in the clear, and raises `ValueError` or the like if it is unsound.
Reader = Callable[[Any], Any]
_PATIENCE, _REMINDER = 5, 60


class Sum(NamedTuple):
    totals: Arrays
    own: dict[str, Any]  # what each site that is in them sent besides


class AbsentError(Exception):
    """A site that a step needs has been away for longer than the deadline."""


def checked(arrays: Any, like: Sequence[np.ndarray]) -> Arrays:
    forms = [[(one.shape, one.dtype) for one in own] for own in (arrays, like)]
    if forms[0] != forms[1] or not all(np.isfinite(one).all() for one in arrays):
        raise ValueError("its arrays have other shapes, or are not finite")
    return list(arrays)


def _as_it_is(own: Any) -> Any:
    return own


class Network:
    """Requests are dicts of plain data, with a "kind".

    Args:
        link: carries them.
        folder: keeps what sites may ask for, and what they have told that is needed again.
        deadline: the seconds that a site has for a reply.
        is_secure: whether all sums are by SecAgg+.

    Attributes:
        context: the digests of the files that a site needs for any request from now on, by role.
        tokens: what each site has said of its folder and rows. Whoever has others stops.
    """

    def __init__(self, link: Link, folder: Path, deadline: float, *, is_secure: bool) -> None:
        self.link, self._folder, self.deadline, self.is_secure = link, folder, deadline, is_secure
        self.context: dict[str, str] = {}
        self.tokens: dict[str, str] = {}
        self._having: dict[str, Mapping[str, str]] = {}
        self._warned: set[str] = set()
        folder.mkdir(exist_ok=True)

    def publish(self, role: str, content: bytes) -> None:
        self.context = self.context | {role: (name := wire.digest(content))}
        self.kept(name, lambda: content)

    def kept(self, name: str, make: Callable[[], bytes]) -> bytes:
        """What `make` gave the first time, also before the server was started again."""
        if not (path := self._folder / name).exists():
            content = make()
            with files.replacing(path) as partial:
                partial.write_bytes(content)
        return path.read_bytes()

    def remembered(self, question: Any, ask: Callable[[], Any]) -> Any:
        return wire.loads(self.kept(self._name_of(question), lambda: wire.dumps(ask())))

    def knows(self, question: Any) -> bool:
        return (self._folder / self._name_of(question)).exists()

    def _name_of(self, question: Any) -> str:
        return f"told-{wire.digest(wire.dumps([question, self.context]))}"

    def wait_for(self, names: Collection[str], fewest: int, seconds: float = math.inf) -> list[str]:
        """Those that are there, once they are so many or the time is up."""
        start = time.monotonic()
        reminder = start + _PATIENCE
        while len(there := [n for n in names if n in self.link.present()]) < fewest:
            if (now := time.monotonic()) > start + seconds:
                break
            if seconds == math.inf and len({*names} & {*self.link.invited()}) < fewest:
                revoked = some(sorted({*names} - {*self.link.invited()}))
                raise InputError(
                    f"Too few sites are left without {revoked}, which you revoked. Before "
                    "training, shorten --sites. Later, lower --quorum or use --reinvite."
                )
            if now > reminder:
                print(f"  waiting for {some([n for n in names if n not in there], 20)}", flush=True)
                reminder = now + _REMINDER
            self.link.wait()
        return there

    def _read(self, name: str, payload: bytes | None, read: Reader) -> tuple[Any] | None:
        try:
            reply = wire.loads(payload or b"")
            if "lacks" in reply or "failed" in reply:
                self._having.pop(name, None)
                print(f"  {name} could not answer. Its own screen says why.", flush=True)
                return None
            return (read(reply),)
        except wire.DAMAGE as error:
            if name not in self._warned:
                self._warned.add(name)
                warnings.warn(
                    f"A reply of {name} is unsound, and is left out: {error}", stacklevel=2
                )
            return None

    def _exchange(
        self,
        requests: Mapping[str, Any],
        read: Reader,
        limit: int = 0,
        seconds: float | None = None,
    ) -> dict[str, Any]:
        contents = {name: records.of(self._bytes(name, one)) for name, one in requests.items()}
        replies = self.link.exchange(contents, seconds or self.deadline, limit)
        payloads = (
            (n, replies[n].has_content() and records.payload(replies[n].content))
            for n in requests
            if n in replies
        )
        return {n: found[0] for n, own in payloads if (found := self._read(n, own or None, read))}

    def _bytes(self, name: str, request: Mapping[str, Any]) -> bytes:
        return wire.dumps({**request, "context": self.context, "token": self.tokens.get(name)})

    def _supplied(self, requests: Mapping[str, Any]) -> dict[str, Any]:
        """Those to sites that have the files of the `context`. Only missing files are sent."""
        unsure = [name for name in requests if self._having.get(name) != self.context]

        def missed(reply: Any) -> list[str]:
            return [one for one in self.context.values() if one in reply["own"]]

        lacking = self._exchange({n: {"kind": "files"} for n in unsure}, missed) if unsure else {}
        sent = {
            name: {"kind": "keep", "files": [(self._folder / one).read_bytes() for one in own]}
            for name, own in lacking.items()
        }
        # With no deadline, since a site also compiles now.
        for name in self._exchange(sent, _as_it_is, seconds=math.inf) if sent else ():
            self._having[name] = self.context
        return {
            name: one for name, one in requests.items() if self._having.get(name) == self.context
        }

    def ask(
        self, requests: Mapping[str, Any], read: Reader = _as_it_is, seconds: float | None = None
    ) -> dict[str, Any]:
        """The replies that are sound and in time."""
        return self._exchange(
            self._supplied(requests), lambda reply: read(reply["own"]), 0, seconds
        )

    def add_up(
        self,
        requests: Mapping[str, Any],
        like: Sequence[np.ndarray],
        fewest: int,
        read: Reader = _as_it_is,
        besides: int = 0,
    ) -> Sum | None:
        """Over the sites that answer, in their order; None if they are under `fewest`.

        Each sends arrays `like` these, and may send so many bytes `besides`.
        """
        requests = self._supplied(requests)
        if self.is_secure:
            as_bytes = {name: self._bytes(name, one) for name, one in requests.items()}
            found = secure_sum.add_up(
                self.link, as_bytes, fixed_point.size(like), self.deadline, fewest
            )
            told = (
                {n: self._read(n, own, lambda r: read(r["own"])) for n, own in found[1].items()}
                if found
                else {}
            )
            own = {name: one[0] for name, one in told.items() if one}
            return (
                Sum(fixed_point.decode(found[0], like), own)
                if found and len(own) == len(told)
                else None
            )
        limit = besides + sum(one.nbytes for one in like)
        replies = self._exchange(
            requests, lambda r: (checked(r["summed"], like), read(r["own"])), limit
        )
        if len(replies) < fewest:
            return None
        first, *others = (arrays for arrays, _ in replies.values())
        with np.errstate(over="ignore"):
            totals = [np.asarray(sum(rest, one)) for one, *rest in zip(first, *others, strict=True)]
        return Sum(totals, {name: own for name, (_, own) in replies.items()})

    def insist(
        self, names: Collection[str], attempt: Callable[[], Any], seconds: float = math.inf
    ) -> Any:
        """Repeats the `attempt`, whenever all these sites are there, until it gives something."""
        end = time.monotonic() + seconds
        while len(self.wait_for(names, len(names), end - time.monotonic())) == len(names):
            if (result := attempt()) is not None:
                return result
            if time.monotonic() > end:
                break
            time.sleep(1)  # so that a site whose replies are unsound is not asked without pause
        raise AbsentError

    def ask_all(
        self, names: Sequence[str], request: Any, read: Reader = _as_it_is
    ) -> dict[str, Any]:
        """It waits for each site, but only once in a run."""
        replies: dict[str, Any] = {}

        def attempt() -> dict[str, Any] | None:
            missing = dict.fromkeys((n for n in names if n not in replies), request)
            replies.update(self.ask(missing, lambda own: (read(own), own)[1]))
            return replies if len(replies) == len(names) else None

        told = self.remembered(request, lambda: self.insist(names, attempt))
        return {name: read(told[name]) for name in names}

    def dismiss(self, reason: str) -> None:
        """Tells the sites that are there why the run cannot go on."""
        request = {"kind": "stop", "reason": reason}
        contents = {name: records.of(self._bytes(name, request)) for name in self.link.present()}
        self.link.exchange(contents, _PATIENCE)
