"""Progress that shows only once the work has proved slow."""

import sys
import time

_SECONDS = 2


class SlowWork:
    """Counts to `total` on the standard error, with a line every few seconds at most."""

    def __init__(self, total: int, title: str) -> None:
        self._total, self._title, self._done = total, title, 0
        self._due, self._shown = time.monotonic() + _SECONDS, False

    def advance(self) -> None:
        self._done += 1
        is_last = self._done == self._total
        if time.monotonic() >= self._due or (is_last and self._shown):
            in_place = sys.stderr.isatty()
            line = f"{self._title}: {self._done:,} of {self._total:,}"
            print(line, end="\r" if in_place and not is_last else "\n", file=sys.stderr, flush=True)
            self._due, self._shown = time.monotonic() + _SECONDS * (0.1 if in_place else 5), True
