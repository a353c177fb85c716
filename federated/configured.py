"""The base of all parts with settings."""

import functools
import inspect
from collections.abc import Callable
from typing import Any


class Configured:
    """Its public attributes are its settings, by which a checkpoint knows its run."""

    def get_config(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}

    def overrides(self, method: str) -> bool:
        """Whether its class differs in this from the base that first defined it."""
        return len(self._definitions(method)) > 1

    def hook(self, name: str) -> Callable[..., Any]:
        """The method, also where a subclass has a setting of that name."""
        return functools.partial(self._definitions(name)[0], self)

    def _definitions(self, name: str) -> list[Any]:
        return [
            one for kind in type(self).__mro__ if inspect.isfunction(one := vars(kind).get(name))
        ]

    def __repr__(self) -> str:
        settings = ", ".join(f"{name}={value!r}" for name, value in self.get_config().items())
        return f"{type(self).__name__}({settings})"
