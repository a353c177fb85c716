"""The settings that a run's parts were left to choose. A resumed run keeps their first values."""

import copy
import inspect
from collections.abc import Mapping
from typing import Any

from federated.configured import Configured
from federated.run import Run

#: For each part, by its name in `Run.parts`, the values of some settings.
Values = Mapping[str, Mapping[str, Any]]


def _parts(run: Run) -> dict[str, Configured]:
    return {name: part for name, part in run.parts().items() if isinstance(part, Configured)}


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


def of(run: Run) -> Values:
    return {name: _unset(part) for name, part in _parts(run).items()}


def as_saved(run: Run, saved: Values) -> Run:
    """With the `saved` defaults, or itself if none has changed since."""
    changed = {}
    for name, part in _parts(run).items():
        now, then = _unset(part), saved.get(name, {})
        if kept := {n: then[n] for n in now if then.get(n, now[n]) != now[n]}:
            changed[name] = copy.copy(part)
            vars(changed[name]).update(kept, _kept=frozenset(kept))
    return run.with_parts(changed) if changed else run
