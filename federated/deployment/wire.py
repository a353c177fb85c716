"""Plain data and arrays as bytes: a header of JSON, and then the arrays. Nothing is pickled."""

import hashlib
import json
import math
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from federated.data import encoding, label_sums  # noqa: F401  (they add to `WORK`)
from federated.linear.choosing import Choice
from federated.linear.model import Weights
from federated.linear.solver import Solution
from federated.sums import WORK, Tally

_NUMBERS, _HEADER_BYTES, _MOST_SHOWN = re.compile(r"[<|][biufc]\d+"), 8, 100


class Call(NamedTuple):
    """A value at a site: its part of the rows if `work` is a name, or else what that returns."""

    work: Any
    arguments: list[Any]


_TUPLES = {kind.__name__: kind for kind in (Call, Choice, Solution, Tally, Weights)}
#: What reading damaged or unexpected data raises.
DAMAGE = (
    AttributeError,
    IndexError,
    KeyError,
    OverflowError,
    RecursionError,
    TypeError,
    ValueError,
)


def _tagged(value: Any, arrays: list[np.ndarray]) -> Any:
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if callable(value):
        return {"work": f"{value.__module__}.{value.__name__}"}
    if isinstance(value, Mapping):
        return {"dict": {name: _tagged(one, arrays) for name, one in value.items()}}
    if isinstance(value, list | tuple):
        items = [_tagged(one, arrays) for one in value]
        return (
            {"tuple": [type(value).__name__, items]} if type(value) in _TUPLES.values() else items
        )
    array = np.frombuffer(value, "u1") if isinstance(value, bytes) else np.asarray(value)
    if array.dtype.kind in "OU":
        return {"texts": list(map(str, array))}
    arrays.append(array)
    return {"array": [array.dtype.str, array.shape]}


def dumps(value: Any) -> bytes:
    arrays: list[np.ndarray] = []
    header = json.dumps(_tagged(value, arrays)).encode()
    return b"".join(
        [len(header).to_bytes(_HEADER_BYTES), header, *(one.tobytes() for one in arrays)]
    )


def loads(content: bytes) -> Any:
    position = _HEADER_BYTES + int.from_bytes(content[:_HEADER_BYTES])

    def read(node: Any) -> Any:
        nonlocal position
        if not isinstance(node, dict):
            return list(map(read, node)) if isinstance(node, list) else node
        ((tag, body),) = node.items()
        if tag == "dict":
            return {name: read(one) for name, one in body.items()}
        if tag == "tuple":
            return _TUPLES[body[0]](*map(read, body[1]))
        if tag in ("work", "texts"):
            return WORK[body] if tag == "work" else np.array(list(map(str, body)), object)
        if not _NUMBERS.fullmatch(body[0]) or min(body[1], default=0) < 0:
            raise ValueError("not an array of numbers")
        array = np.frombuffer(content, body[0], math.prod(body[1]), position)
        position += array.nbytes
        return array.reshape(body[1]).copy()  # aligned, and free to change

    return read(json.loads(content[_HEADER_BYTES:position]))


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]


def shown(value: Any) -> Any:
    """For a log in JSON. A large array stands as its shape and digest."""
    if isinstance(value, Mapping):
        return {name: shown(one) for name, one in value.items()}
    if isinstance(value, list | tuple):
        return list(map(shown, value))
    if not isinstance(value, np.ndarray | np.generic):
        return value
    if value.size > _MOST_SHOWN and value.dtype.kind not in "OU":
        return f"{value.dtype}{list(value.shape)} with digest {digest(value.tobytes())[:12]}"
    return np.asarray(value, str if value.dtype.kind == "c" else None).tolist()
