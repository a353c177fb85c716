"""`Sites` on other machines: the server names the work, and each site does it on its own rows."""

import dataclasses
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from federated.deployment.network import Network
from federated.deployment.wire import Call
from federated.sums import Sites, Tally, total


def _is_branch(report: Any) -> bool:
    return isinstance(report, list | tuple) and not isinstance(report, Tally)


def _leaves(report: Any) -> Iterator[Any]:
    yield from (
        (leaf for part in report for leaf in _leaves(part)) if _is_branch(report) else [report]
    )


def form_of(report: Any) -> Any:
    """It shows the shapes and a tally's keys, and no count or sum."""
    if _is_branch(report):
        return list(map(form_of, report))
    return (
        Tally(report.keys, 0 * report.sums) if isinstance(report, Tally) else np.zeros_like(report)
    )


def dense(report: Any, form: Any) -> list[np.ndarray]:
    """With a row for each of the keys that the `form` has, so that all sites' arrays line up."""
    arrays = []
    for own, like in zip(_leaves(report), _leaves(form), strict=True):
        if isinstance(own, Tally):
            arrays.append(np.zeros(like.sums.shape))
            arrays[-1][np.searchsorted(like.keys, own.keys)] = own.sums
        else:
            arrays.append(np.asarray(own))
    return arrays


def _filled(form: Any, arrays: Iterator[np.ndarray]) -> Any:
    if _is_branch(form):
        return [_filled(part, arrays) for part in form]
    return Tally(form.keys, next(arrays)) if isinstance(form, Tally) else next(arrays)[()]


def _sound(report: Any) -> Any:
    for leaf in _leaves(report):
        if not np.isfinite(leaf.sums if isinstance(leaf, Tally) else leaf).all():
            raise ValueError("a sum is not finite")
    return report


@dataclasses.dataclass(frozen=True)
class RemoteSites(Sites[Any]):
    """Each sum is over all of `names`.

    Attributes:
        patience: the seconds that a site may be away. With no limit a sum is asked only once.
    """

    network: Network
    names: Sequence[str]
    value: Call
    patience: float = math.inf

    def _call(self, work: Any, broadcast: Sequence[Any]) -> Call:
        others = (one.value if isinstance(one, RemoteSites) else one for one in broadcast)
        return Call(work, [self.value, *others])

    def map(self, work: Callable[..., Any], *broadcast: Any) -> "RemoteSites":
        return dataclasses.replace(self, value=self._call(work, broadcast))

    def _total(self, kind: str, call: Call) -> Any:
        replies = self.network.ask({n: {"kind": kind, "call": call} for n in self.names}, _sound)
        shapes = {
            str(
                [
                    np.shape(one.sums)[1:] if isinstance(one, Tally) else np.shape(one)
                    for one in _leaves(own)
                ]
            )
            for own in replies.values()
        }
        return (
            total(list(replies.values()))
            if len(replies) == len(self.names) and len(shapes) == 1
            else None
        )

    def _attempt(self, call: Call) -> Any:
        if not self.network.is_secure:
            return self._total("report", call)
        if (form := self._total("form", call)) is None:
            return None
        requests = {n: {"kind": "masked report", "call": call, "form": form} for n in self.names}
        found = self.network.add_up(requests, dense(form, form), len(self.names))
        return found and _filled(form, iter(found.totals))

    def sum(self, report: Callable[..., Any], *broadcast: Any) -> Any:
        call = self._call(report, broadcast)

        def ask() -> Any:
            return self.network.insist(self.names, lambda: self._attempt(call), self.patience)

        return (
            self.network.remembered([self.names, call], ask) if self.patience == math.inf else ask()
        )
