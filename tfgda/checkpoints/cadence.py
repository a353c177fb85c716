"""When to save: every so often."""

import time
from collections.abc import Callable

_LEAST_SECONDS = 2.0
_LARGEST_SHARE_OF_TIME = 0.02


class Cadence:
    """After `every` so many steps, or if that is None, as often as keeps the cost small."""

    def __init__(self, every: int | None) -> None:
        self.every, self._due_at = every, 0.0

    def tick(self, step: int, save: Callable[[], None], *, force: bool = False) -> bool:
        """Call it wherever the state is whole. Returns whether it saved."""
        started = time.monotonic()
        due = force or (step % self.every == 0 if self.every else started >= self._due_at)
        if due:
            save()
            cost = time.monotonic() - started
            self._due_at = started + max(_LEAST_SECONDS, cost / _LARGEST_SHARE_OF_TIME)
        return due
