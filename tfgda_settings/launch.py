"""When the running job began. For a command that is before its slow imports."""

import contextlib
import contextvars
import time
from collections.abc import Iterator

_BEGAN = contextvars.ContextVar[float | None]("began", default=None)


@contextlib.contextmanager
def launching() -> Iterator[None]:
    """A time limit of a job within it counts from here."""
    token = _BEGAN.set(time.monotonic())
    try:
        yield
    finally:
        _BEGAN.reset(token)


def began() -> float:
    return _BEGAN.get() or time.monotonic()
