"""Data, models and classes that Python gives where a command gives a name."""

import hashlib
import inspect
import json
import re
import types
from collections.abc import Iterator, Mapping
from typing import Any, Self

from tfgda_settings.errors import InputError

_LIBRARIES = ("federated", "tfgda", "tfgda_settings", "keras", "builtins", "abc")
_DEEPEST = 8
_PLAIN = bool | int | float | str | bytes | None


class InMemory(str):
    """The text that stands for `value` in messages and in a run's records."""

    value: Any

    def __new__(cls, text: str, value: Any) -> Self:
        self = super().__new__(cls, text)
        self.value = value
        return self

    @classmethod
    def of(cls, name: str, value: Any) -> Self:
        """The text holds a digest, so that a folder resumes only with the same value."""
        return cls(f"<{name} {digest(value)}>", value)


def value_of(source: Any) -> Any:
    return source.value if isinstance(source, InMemory) else source


def is_stock(kind: Any) -> bool:
    return str(getattr(kind, "__module__", "")).partition(".")[0] in _LIBRARIES


def digest(value: Any) -> str:
    total = hashlib.sha256()
    for piece in _contents(value, set()):
        total.update(piece.encode() if isinstance(piece, str) else piece)
    return total.hexdigest()[:12]


def _contents(value: Any, seen: set[int]) -> Iterator[Any]:
    if isinstance(value, _PLAIN):
        yield repr(value)
    elif isinstance(value, Mapping | tuple | list):
        for item in value.items() if isinstance(value, Mapping) else value:
            yield from _contents(item, seen)
    elif inspect.isclass(value) or inspect.isfunction(value):
        yield from _code(value, seen)
    elif hasattr(value, "get_weights"):
        yield from _model(value, seen)
    elif hasattr(value, "columns"):
        import pandas as pd

        yield str(list(value.columns))
        yield pd.util.hash_pandas_object(value.astype(str)).to_numpy().tobytes()
    elif hasattr(value, "__array__") and not hasattr(value, "paths"):
        import numpy as np

        array = np.ascontiguousarray(value)
        array = array.astype(str) if array.dtype.hasobject else array
        yield f"{array.dtype}{array.shape}"
        yield array.reshape(-1).view("uint8").data
    elif hasattr(value, "func"):  # of `functools.partial`
        yield from _contents([value.func, value.args, value.keywords], seen)
    else:
        raise InputError(
            f"A {type(value).__name__} cannot be a setting. Give data as a path, (x, y), a "
            "DataFrame or a dict of clients, and a model as a path, a Keras model or a function."
        )


def _model(model: Any, seen: set[int]) -> Iterator[Any]:
    try:
        config = json.dumps([model.get_config(), model.get_compile_config()], default=str)
    except NotImplementedError as error:
        raise InputError(
            "The model has no get_config, so no run can copy it. Give a function that builds it."
        ) from error
    # Keras numbers the names of layers and optimizers anew each time that one is made.
    yield re.sub(r'_\d+(?=")|"shared_object_id": \d+', "", config)
    yield from _contents(model.get_weights(), seen)
    layers = [model]
    for layer in layers:  # which grows by those within each
        layers += getattr(layer, "layers", ())
    loss = getattr(model, "loss", None)
    losses = loss if isinstance(loss, list | tuple) else [loss]
    for part in (*layers, *(getattr(layer, "activation", None) for layer in layers), *losses):
        yield from _code(part if inspect.isfunction(part) else type(part), seen)


def _undecorated(value: Any) -> Any:
    """The function within a property, a static method, a `tf.function` or their like."""
    for name in ("fget", "__func__", "func", "__wrapped__"):
        if (inner := inspect.getattr_static(value, name, None)) is not None and not inspect.isclass(
            value
        ):
            return _undecorated(getattr(value, name, inner))
    return value


def _plain(value: Any, depth: int = 0) -> Any:
    """What is plain data in a constant. Objects stand as None."""
    if isinstance(value, tuple | list | dict) and depth < _DEEPEST:
        return [
            _plain(one, depth + 1) for one in (value.items() if isinstance(value, dict) else value)
        ]
    return value if isinstance(value, _PLAIN) else None


def _code(value: Any, seen: set[int]) -> Iterator[Any]:
    """A notebook's code has no file, and its user edits it between runs."""
    yield value.__qualname__
    if id(value) in seen or is_stock(value):
        return
    seen.add(id(value))
    if inspect.isclass(value):
        own = (v for name, v in vars(value).items() if name not in ("__firstlineno__", "__doc__"))
        used = [*value.__bases__, *own]
    else:
        codes = list(_nested(value.__code__))
        for code in codes:
            yield code.co_code
            yield repr(
                [code.co_names, [c for c in code.co_consts if isinstance(c, _PLAIN | tuple)]]
            )
        used = [value.__globals__.get(name) for code in codes for name in code.co_names]
        used += [cell.cell_contents for cell in value.__closure__ or ()]
        used += [*(value.__defaults__ or ()), *(value.__kwdefaults__ or {}).values()]
    for item in map(_undecorated, used):
        is_code = inspect.isclass(item) or inspect.isfunction(item)
        if is_code and (inspect.isclass(value) or item.__module__ == value.__module__):
            yield from _code(item, seen)
        elif (plain := _plain(item)) is not None:
            yield repr(plain)


def _nested(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _nested(constant)
