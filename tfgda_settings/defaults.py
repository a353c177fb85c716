"""The values of what a job leaves unset. A run keeps those with which it began."""

import json
from collections.abc import Collection, Mapping, Sequence
from typing import Any, TypeVar

from tfgda_settings.errors import InputError

_T = TypeVar("_T")


def parse(
    texts: Sequence[str], declared: Mapping[str, Any], others: Collection[str]
) -> dict[str, Any]:
    """Besides the `declared` settings, the `others` have defaults. Parts check their own."""
    try:
        given = {name: json.loads(value) for name, value in (one.split("=", 1) for one in texts)}
    except ValueError as error:
        raise InputError(
            'Write each --default as NAME=VALUE, with a value in JSON such as 0.9, true or "text".'
        ) from error
    for name, value in given.items():
        if "." in name:
            continue
        if name not in (*declared, *others):
            raise InputError(
                f"--default={name} is no setting. See the flags.txt of a run for them."
            )
        try:
            if name in declared:
                for one in value if isinstance(value, list) else [value]:
                    declared[name].converted(str(one))
        except InputError as error:
            raise InputError(f"--default={name}: {error}") from error
    return given


def lines(values: Mapping[str, Any]) -> list[str]:
    """For a flag file."""
    return [f"--default={name}={json.dumps(value)}" for name, value in sorted(values.items())]


class Defaults:
    """Call it wherever a default is chosen, with the setting's name and this release's value.

    Args:
        kept: values that take the place of this release's.
        given: more of them, from the user, which come first.
    """

    def __init__(
        self, kept: Mapping[str, Any] | None = None, given: Mapping[str, Any] | None = None
    ) -> None:
        self._given = dict(given or {})
        self._kept = {**(kept or {}), **self._given}
        self.constants: dict[str, Any] = {}
        self._derived: dict[str, Any] = {}

    def __call__(self, name: str, value: _T) -> _T:
        return self.constants.setdefault(name, self._kept.get(name, value))

    def check_settings(self, part: str, known: Collection[str]) -> None:
        for name in self._given:
            owner, _, setting = name.rpartition(".")
            if owner == part and setting not in known:
                raise InputError(f"--default={name} is no setting. Use {', '.join(sorted(known))}.")

    def derived(self, name: str, value: _T) -> _T:
        """For a value that follows from the data or from other flags, and suits no other run."""
        return self._derived.setdefault(name, self._kept.get(name, value))

    def kept(self, name: str) -> Any:
        """The value that a derived setting will get, or None if it has to be found."""
        return self._kept.get(name)

    @property
    def used(self) -> dict[str, Any]:
        return self.constants | self._derived
