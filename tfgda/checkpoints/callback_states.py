"""What Keras callbacks have learned during a run."""

import collections
import json
import zlib
from collections.abc import Iterable, Mapping
from typing import Any

import keras
import numpy as np

from tfgda.checkpoints import archive

# Keras flips this one's sign whenever a new callback first compares two values.
_NOT_STATE = ("min_delta",)


def _signature(value: Any) -> tuple[str, list[int]] | None:
    """Equal for equal plain data, and None for anything else."""
    arrays: list[np.ndarray] = []
    try:
        text = json.dumps(archive.encode(value, arrays))
    except (TypeError, RecursionError):
        return None
    return text, [zlib.crc32(array.tobytes()) for array in arrays]


def _plain(value: Any) -> Any:
    """A `defaultdict` or a `deque` is saved as its contents, and restored in place."""
    if isinstance(value, dict):
        return dict(value)
    return list(value) if isinstance(value, collections.deque) else value


class CallbackStates:
    """Make it after `on_train_begin`. A callback's state is the plain data that changes from then.

    Settings and data sets do not change, so they stay out of a checkpoint.
    """

    def __init__(self, callbacks: Iterable[keras.callbacks.Callback]) -> None:
        seen: collections.Counter[str] = collections.Counter()
        self._callbacks = {}
        for callback in callbacks:
            kind = type(callback).__name__
            seen[kind] += 1
            self._callbacks[f"{kind} {seen[kind]}"] = callback
        self._start = {
            (key, name): _signature(value) for (key, name), value in self._attributes().items()
        }

    def _attributes(self) -> dict[tuple[str, str], Any]:
        """A list or dict that several callbacks share comes once."""
        found, shared = {}, set()
        for key, callback in self._callbacks.items():
            for name, value in vars(callback).items():
                if name not in _NOT_STATE and id(value) not in shared:
                    found[key, name] = _plain(value)
                if isinstance(value, list | dict):
                    shared.add(id(value))
        return found

    def read(self) -> dict[tuple[str, str], Any]:
        return {
            place: value
            for place, value in self._attributes().items()
            if _signature(value) not in (None, self._start.get(place))
        }

    def restore(self, states: Mapping[tuple[str, str], Any]) -> None:
        """A callback that the earlier run lacked starts afresh."""
        for (key, name), value in states.items():
            if key not in self._callbacks:
                continue
            self._start.pop((key, name), None)
            attributes = vars(self._callbacks[key])
            current = attributes.get(name)
            # In place, for those who share it.
            if isinstance(current, dict) and isinstance(value, dict):
                current.clear()
                current.update(value)
            elif isinstance(current, list | collections.deque) and isinstance(value, list):
                current.clear()
                current.extend(value)
            else:
                attributes[name] = value
