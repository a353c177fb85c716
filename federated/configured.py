"""The base of all parts with settings."""

from typing import Any


class Configured:
    """Its public attributes are its settings, by which a checkpoint knows its run."""

    def get_config(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}

    def overrides(self, method: str) -> bool:
        """Whether its class differs in this from the base that first defined it."""
        return sum(method in vars(kind) for kind in type(self).__mro__) > 1

    def __repr__(self) -> str:
        settings = ", ".join(f"{name}={value!r}" for name, value in self.get_config().items())
        return f"{type(self).__name__}({settings})"
