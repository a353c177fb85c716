"""The settings that a run's parts were left to choose. A resumed run keeps their first values."""

import copy
import inspect
from collections.abc import Mapping
from typing import Any

from federated.configured import Configured
from federated.loop.federation import Federation

ALGORITHM = "the algorithm"
#: For each part, by its name in a run's description, the values of some settings.
Values = Mapping[str, Mapping[str, Any]]


def parts_of(federation: Federation) -> dict[str, Configured]:
    named = {ALGORITHM: federation.algorithm, **federation.parts.given()}
    return {name: part for name, part in named.items() if isinstance(part, Configured)}


def _unset(part: Configured) -> dict[str, Any]:
    """Those that have their default, or the one of the run that the part resumed."""
    parameters: dict[str, Any] = {}
    for kind in reversed(type(part).__mro__[:-1]):
        parameters |= inspect.signature(kind).parameters
    return {
        name: value
        for name, value in part.get_config().items()
        if isinstance(value, bool | int | float | str | None)
        and (name in part._kept or (name in parameters and value == parameters[name].default))
    }


def of(federation: Federation) -> Values:
    return {name: _unset(part) for name, part in parts_of(federation).items()}


def as_saved(federation: Federation, saved: Values) -> dict[str, Configured]:
    """Copies of those parts whose defaults have changed since, with the `saved` ones."""
    changed = {}
    for name, part in parts_of(federation).items():
        now, then = _unset(part), saved.get(name, {})
        if kept := {n: then[n] for n in now if then.get(n, now[n]) != now[n]}:
            changed[name] = copy.copy(part)
            vars(changed[name]).update(kept, _kept=frozenset(kept))
    return changed
