"""The values of what a command leaves unset. A run keeps those with which it began.

Like `cli`, it imports no Keras.
"""

import json
from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

from absl import flags

from .cli import FlagError

_T = TypeVar("_T")


def define() -> None:
    flags.DEFINE_multi_string(
        "default",
        [],
        "NAME=VALUE for a setting that no other flag gives, as in adabest.mu=0.02. flags.txt has "
        "these, so that a later release repeats the run",
    )


def parse(texts: Sequence[str]) -> dict[str, Any]:
    try:
        return {name: json.loads(value) for name, value in (one.split("=", 1) for one in texts)}
    except ValueError as error:
        raise FlagError(
            'Write each --default as NAME=VALUE, with a value in JSON such as 0.9, true or "text".'
        ) from error


def lines(values: Mapping[str, Any]) -> list[str]:
    """For a flag file."""
    return [f"--default={name}={json.dumps(value)}" for name, value in sorted(values.items())]


class Defaults:
    """Call it wherever a default is chosen, with the setting's name and this release's value.

    Args:
        kept: values that take the place of this release's.
    """

    def __init__(self, kept: Mapping[str, Any] | None = None) -> None:
        self._kept = dict(kept or {})
        self.constants: dict[str, Any] = {}
        self._derived: dict[str, Any] = {}

    def __call__(self, name: str, value: _T) -> _T:
        return self.constants.setdefault(name, self._kept.get(name, value))

    def derived(self, name: str, value: _T) -> _T:
        """For a value that follows from the data or from other flags, and suits no other run."""
        return self._derived.setdefault(name, self._kept.get(name, value))

    def kept(self, name: str) -> Any:
        """The value that a derived setting will get, or None if it has to be found."""
        return self._kept.get(name)

    @property
    def used(self) -> dict[str, Any]:
        return self.constants | self._derived
