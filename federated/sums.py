"""Computations in which each site reports sums and counts of its own rows, and nothing else.

They run in NumPy and not on the compiled runtime: they need 64 bits on every backend, and counts
by keys that are not known beforehand.
"""

from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
from scipy import sparse

_Held = TypeVar("_Held")
_Result = TypeVar("_Result")
_Work = TypeVar("_Work", bound=Callable[..., Any])
_MOST_BLOCKS = 16
#: All that a server may ask a site on another machine to run, by name.
WORK: dict[str, Callable[..., Any]] = {}
REPORTS: dict[Callable[..., Any], str] = {}


def at_site(work: _Work) -> _Work:
    """Lets `Sites` on other machines run it. Its result stays there."""
    WORK[f"{work.__module__}.{work.__name__}"] = work
    return work


def reports(what: str) -> Callable[[_Work], _Work]:
    """As `at_site`, but its result may leave. A site's user is told `what` that holds."""

    def mark(work: _Work) -> _Work:
        REPORTS[work] = what
        return at_site(work)

    return mark


class Tally(NamedTuple):
    """Sums by key. A site reports only the keys that it has."""

    keys: np.ndarray  # distinct and sorted
    sums: np.ndarray  # a row for each

    @classmethod
    def of(cls, keys: np.ndarray, values: np.ndarray | None = None) -> "Tally":
        """Without `values`, it counts."""
        distinct, at = np.unique(keys, return_inverse=True)
        if values is None:
            return cls(distinct, np.bincount(at, minlength=len(distinct)))
        rows, shape = np.arange(len(at)), (len(distinct), len(at))
        return cls(distinct, sparse.csr_array((np.ones(len(at)), (at, rows)), shape) @ values)


def total(terms: Sequence[Any]) -> Any:
    """Of numbers, arrays or tallies, or of lists or tuples of those."""
    first = terms[0]
    if isinstance(first, Tally):
        return Tally.of(*map(np.concatenate, zip(*terms, strict=True)))
    if isinstance(first, list | tuple):
        return [total(parts) for parts in zip(*terms, strict=True)]
    return sum(terms[1:], first)


def blocks(rows: Collection[np.ndarray]) -> list[np.ndarray]:
    """Each site's row numbers. Many are simulated several at a time, which changes no total."""
    each = list(rows)
    count = min(len(each), _MOST_BLOCKS)
    return [np.concatenate(each[start::count]) for start in range(count)]


class Sites(Generic[_Held]):
    """What the sites hold. Only `sum` brings anything to the server."""

    def __init__(self, held: Iterable[_Held]) -> None:
        self._held = list(held)

    def map(self, work: Callable[..., _Result], *broadcast: Any) -> "Sites[_Result]":
        """The results stay at the sites. Of other `Sites`, each site gets its own part."""
        return Sites(
            work(own, *(one._held[at] if isinstance(one, Sites) else one for one in broadcast))
            for at, own in enumerate(self._held)
        )

    def sum(self, report: Callable[..., Any], *broadcast: Any) -> Any:
        return total(self.map(report, *broadcast)._held)
