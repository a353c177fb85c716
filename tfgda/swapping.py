"""Changes a Keras object for a while, and leaves no mark on it."""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np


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


def rewinder(variables: Iterable[Any]) -> Callable[[], None]:
    """What gives the variables the values that they have now."""
    saved = [(variable, np.array(variable.numpy())) for variable in variables]

    def rewind() -> None:
        for variable, value in saved:
            variable.assign(value)

    return rewind
