"""Keeps what a trace showed, such as the type of a result, so that later processes need none."""

import contextlib
import functools
import json
import sys
from collections.abc import Callable
from typing import Any

import federated_language as fl
import numpy as np

from federated.runtime import disk_cache, fingerprint


def key_of(*things: Any) -> str | None:
    """None if nothing about them can be kept."""
    return fingerprint.of(*things) if disk_cache.root() else None


def _encoded(type_: Any) -> dict[str, Any]:
    if isinstance(type_, fl.TensorType):
        return {"dtype": type_.dtype.name, "shape": type_.shape}
    if not isinstance(type_, fl.StructWithPythonType):
        raise TypeError(type_)
    container = type_.python_container
    return {"class": [container.__module__, container.__qualname__], "items": list(type_.items())}


def _decoded(fields: dict[str, Any]) -> fl.Type:
    if "dtype" in fields:
        return fl.TensorType(np.dtype(fields["dtype"]), fields["shape"])
    module, name = fields["class"]
    container = functools.reduce(getattr, name.split("."), sys.modules[module])
    return fl.StructWithPythonType(list(map(tuple, fields["items"])), container)


def remembered(
    find: Callable[[], Any],
    *inputs: Any,
    keep: Callable[[Any], bool] = lambda _: True,
    or_none: bool = False,
) -> Any:
    """What `find` gives: numbers, types and lists of those, which follow from `inputs` alone.

    With `or_none`, it is not called for inputs about which nothing can be kept.
    """
    key = key_of(find.__qualname__, *inputs)
    if or_none and not key:
        return None
    if key and (kept := disk_cache.read(key)):
        with contextlib.suppress(KeyError, AttributeError):  # a class made within a function
            return json.loads(kept, object_hook=_decoded)
    found = find()
    if key and keep(found):
        with contextlib.suppress(TypeError):
            disk_cache.write(key, json.dumps(found, default=_encoded).encode())
    return found
