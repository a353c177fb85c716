"""The base of all parts with settings."""

import inspect
from typing import Any


class Configured:
    """Its public attributes are its settings, by which a checkpoint knows its run."""

    #: The settings that are left to a default, but have that of an earlier release.
    _kept: frozenset[str] = frozenset()

    def get_config(self) -> dict[str, Any]:
        """The settings, by name."""
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}

    def __repr__(self) -> str:
        settings = ", ".join(f"{name}={value!r}" for name, value in self.get_config().items())
        return f"{type(self).__name__}({settings})"


def overrides(part: Configured, *methods: str) -> bool:
    """Whether the part's class differs in any of these from the base that first defined it."""
    kinds = type(part).__mro__
    return any(sum(inspect.isfunction(vars(k).get(name)) for k in kinds) > 1 for name in methods)
