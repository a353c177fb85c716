"""When to save: every so often, and before Ctrl-C or SIGTERM ends the run."""

import os
import signal
import threading
import time
from collections.abc import Callable
from typing import Any, Self

_LEAST_SECONDS = 2.0
_LARGEST_SHARE_OF_TIME = 0.02


class Cadence:
    """While it is entered, a signal waits for the next `tick`. A second one acts at once.

    Args:
        every: the steps between saves. By default as few as keep the cost of saving small.
    """

    def __init__(self, every: int | None) -> None:
        self._every, self._due_at = every, 0.0
        self._handlers: dict[int, Any] = {}
        self._pending: int | None = None

    def __enter__(self) -> Self:
        on_main = threading.current_thread() is threading.main_thread()
        for number in (signal.SIGINT, signal.SIGTERM) if on_main else ():
            if signal.getsignal(number) not in (signal.SIG_IGN, None):
                self._handlers[number] = signal.signal(number, self._defer)
        return self

    def __exit__(self, kind: object = None, *_: object) -> None:
        while self._handlers:
            signal.signal(*self._handlers.popitem())
        number, self._pending = self._pending, None
        if number is not None and kind is None:
            signal.raise_signal(number)

    def _defer(self, number: int, _: object) -> None:
        repeated, self._pending = self._pending is not None, number
        if repeated:
            self.__exit__()
        elif number == signal.SIGINT:
            # Not `print`, which the signal may have interrupted.
            os.write(2, b"\nSaving first. Press Ctrl-C again to stop at once.\n")

    def tick(self, step: int, save: Callable[[], None], *, force: bool = False) -> None:
        """Call it wherever the state is whole."""
        started, interrupted = time.monotonic(), self._pending is not None
        due = step % self._every == 0 if self._every else started >= self._due_at
        if force or due or interrupted:
            save()
            cost = time.monotonic() - started
            self._due_at = started + max(_LEAST_SECONDS, cost / _LARGEST_SHARE_OF_TIME)
            # A signal that came during the save needs no further step.
            if self._pending is not None:
                self.__exit__()
                self.__enter__()  # the program's own handler chose to go on
