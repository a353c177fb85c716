"""Holds back Ctrl-C and SIGTERM until the state is whole."""

import os
import signal
import threading
from typing import Any, Self


class DeferredSignals:
    """While it is entered, a signal waits for `release` or for the exit.

    Args:
        saving: whether the wait is for a checkpoint. The user is then told, and can insist.

    Attributes:
        pending: the number of the signal that waits, or 0.
    """

    def __init__(self, *, saving: bool) -> None:
        self._saving, self.pending = saving, 0
        self._handlers: dict[int, Any] = {}

    def __enter__(self) -> Self:
        on_main = threading.current_thread() is threading.main_thread()
        for number in (signal.SIGINT, signal.SIGTERM) if on_main else ():
            if signal.getsignal(number) not in (signal.SIG_IGN, None):
                self._handlers[number] = signal.signal(number, self._defer)
        return self

    def __exit__(self, kind: object = None, *_: object) -> None:
        while self._handlers:
            signal.signal(*self._handlers.popitem())
        number, self.pending = self.pending, 0
        if number and kind is None:
            signal.raise_signal(number)

    def _defer(self, number: int, _: object) -> None:
        repeated, self.pending = self.pending, number
        if self._saving and repeated:
            self.__exit__()
        elif self._saving and number == signal.SIGINT:
            # Not `print`, which the signal may have interrupted.
            os.write(2, b"\nSaving first. Press Ctrl-C again to stop at once.\n")

    def release(self) -> None:
        """Lets a waiting signal take its course. The program's own handler may choose to go on."""
        if self.pending:
            self.__exit__()
            self.__enter__()
