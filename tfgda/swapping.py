"""Changes a Keras object for the length of a call or a trace, and leaves no mark on it."""

import contextlib
from collections.abc import Iterator
from typing import Any


@contextlib.contextmanager
def swapped(owner: Any, name: str, value: Any) -> Iterator[None]:
    """Sets an attribute for a while, through `vars`, which Keras does not track."""
    own = vars(owner)
    before = {name: own[name]} if name in own else {}
    own[name] = value
    try:
        yield
    finally:
        own.update(before)
        if not before:
            del own[name]
