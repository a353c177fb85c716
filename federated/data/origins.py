"""Remembers what `load` made of a client's rows, so that a run on them can save that too.

It goes by the arrays themselves. The clients stay a plain dict, which users may copy or filter, and
arrays that they have changed are rightly unknown.
"""

import weakref
from collections.abc import Mapping
from typing import Any

_KNOWN: dict[int, tuple[Any, Mapping[str, Any]]] = {}  # by the id of `y`: its `x`, and the notes


def note(clients: Mapping[Any, Any], notes: Mapping[str, Any]) -> None:
    for x, y in clients.values():
        _KNOWN[id(y)] = x, notes
        weakref.finalize(y, _KNOWN.pop, id(y), None)


def notes_of(clients: Any) -> Mapping[str, Any]:
    """Keywords for `saving.save_fitted`. The first client stands for all."""
    first = next(iter(clients.values()), None) if isinstance(clients, dict) else None
    if not isinstance(first, tuple) or len(first) < 2:
        return {}
    x, notes = _KNOWN.get(id(first[1]), (None, {}))
    return notes if x is first[0] else {}
