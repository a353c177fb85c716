"""A list whose entries are fetched when read, so that a cohort is never in memory at once."""

from collections.abc import Callable, Sequence
from typing import Any


class LazyList(Sequence[Any]):
    def __init__(self, length: int, fetch: Callable[[int], Any]) -> None:
        self._positions, self._fetch = range(length), fetch

    def __len__(self) -> int:
        return len(self._positions)

    def __getitem__(self, position: Any) -> Any:
        return self._fetch(self._positions[position])
