"""Tells without tracing a function whether it would trace as it did in another process.

It digests every object that the function can reach. That is sound only for code that reads
nothing else, so there is no fingerprint as soon as any code or class is the user's own.
"""

import contextlib
import contextvars
import functools
import hashlib
import itertools
import os
import sys
import types
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import federated_language as fl
import keras
import numpy as np
import optree

from federated.runtime.backends import backend
from tfgda import keras_internals

_OURS = ("federated", "tfgda", "tfgda_settings")
_PLAIN_CLASSES = (*_OURS, "keras", "keras_hub")  # all of an instance's state is in its `vars`
_LIBRARIES = {
    *_PLAIN_CLASSES,
    "tensorflow",
    "jax",
    "numpy",
    "optree",
    "tabulate",
    "flwr",
    *sys.stdlib_module_names,
}
_LITERALS = {type(None), bool, int, float, str, bytes, slice, range, type(...)}


class _UnknownError(Exception):
    """An object whose effect on a trace cannot be told from its state."""


def _package(name: str | None) -> str:
    return (name or "").partition(".")[0]


def _stamps(paths: Iterable[Path]) -> list[tuple[int, int]]:
    return [(stat.st_mtime_ns, stat.st_size) for stat in map(os.stat, paths)]


_SOURCES = sorted(
    path for name in _OURS for path in Path(sys.modules[name].__path__[0]).rglob("*.py")
)
_AT_IMPORT = _stamps(_SOURCES)


@functools.cache
def _our_source() -> str:
    return hashlib.sha256(b"".join(path.read_bytes() for path in _SOURCES)).hexdigest()


def _check_code(values: Iterable[Any]) -> None:
    """Among the attributes of a class or module, a stranger's function is a patch."""
    for value in values:
        if type(value) in (staticmethod, classmethod, property):
            value = value.fget if type(value) is property else value.__func__
        if type(value) is types.FunctionType:
            module = value.__globals__.get("__name__", "")
            if _package(module) not in _LIBRARIES and not module.startswith("namedtuple_"):
                raise _UnknownError(value)


def _surroundings() -> list[Any]:
    """What our code and Keras's read besides their arguments."""
    if _stamps(_SOURCES) != _AT_IMPORT:
        raise _UnknownError("The source is no longer what was imported.")
    for name, module in list(sys.modules.items()):
        if name.startswith(_OURS) and _package(name) in _OURS:
            own = list(vars(module).values())
            classes = (one for one in own if isinstance(one, type) and one.__module__ == name)
            _check_code(itertools.chain(own, *(vars(one).values() for one in classes)))
    config = keras.config
    settings = config.floatx, config.epsilon, config.image_data_format, config.dtype_policy
    hub = getattr(sys.modules.get("keras_hub"), "__version__", None)
    found = [_our_source(), hub, config.is_flash_attention_enabled(), backend.settings()]
    return [*found, *(setting() for setting in settings)]


class _Walk:
    """Lists what it meets, breadth first, since a deep model's graph would overflow the stack."""

    def __init__(self, roots: Iterable[Any], before: "_Walk | None" = None) -> None:
        self.words: list[Any] = [before and before.digest]
        self._queue, self._variables = list(roots), list[Any]()
        self._numbers: dict[int, int] = dict(before._numbers) if before else {}
        self._arguments: set[int] = set()
        for thing in self._queue:  # which grows, and keeps each object alive and its id unique
            if type(thing) in _LITERALS:
                self.words.append(thing)
            elif id(thing) in self._numbers:
                self.words.append((self._numbers[id(thing)],))
            else:
                # Whether two equal tuples are one object is chance.
                if not isinstance(thing, tuple):
                    self._numbers[id(thing)] = len(self._numbers)
                parts = self._parts(thing)
                self.words.append([len(parts)])
                self._queue += parts
        constants = (one for one in self._variables if id(one) not in self._arguments)
        self.words += [self._values(variable.numpy()) for variable in constants]
        self.digest: str = hashlib.sha256(repr(self.words).encode()).hexdigest()

    def _values(self, tensor: Any) -> list[Any]:
        array = np.asarray(tensor)
        if array.dtype.hasobject:
            raise _UnknownError(tensor)
        return [str(array.dtype), array.shape, hashlib.sha256(array.tobytes()).digest()]

    def _parts(self, thing: Any) -> list[Any]:
        kind = type(thing)
        if kind in (tuple, list):
            return [kind.__name__, *thing]
        if isinstance(thing, type):
            for base in thing.__mro__:
                if _package(base.__module__) not in _LIBRARIES:
                    raise _UnknownError(base)
                _check_code(vars(base).values())
            return [f"{base.__module__}.{base.__qualname__}" for base in thing.__mro__]
        if isinstance(thing, Mapping):
            # TensorFlow wraps a layer's dicts in proxies.
            kind = dict if _package(kind.__module__) == "tensorflow" else kind
            return [kind, *thing.keys(), *thing.values()]
        if isinstance(thing, set | frozenset):
            if not _LITERALS.issuperset(map(type, thing)):
                raise _UnknownError(thing)
            return [kind, *sorted(thing, key=repr)]
        if isinstance(thing, tuple | list):
            return [kind, *thing]
        if isinstance(thing, fl.StructType):
            return [thing.python_container, *thing.items()]
        if isinstance(thing, fl.TensorType | np.dtype):
            return [repr(thing)]
        if isinstance(thing, keras.initializers.Initializer):
            return ["an initializer"]  # which has done its work, with a seed of its own
        if isinstance(thing, keras.Variable):
            self._variables.append(thing)
            return [thing.path, thing.dtype, *thing.shape, *keras_internals.habits_of(thing)]
        if _package(kind.__module__) in _PLAIN_CLASSES and hasattr(thing, "__dict__"):
            self._arguments.update(map(id, keras_internals.stateful_variables(thing)))
            state = keras_internals.traced_attributes(thing)
            return [kind, " ".join(state), *state.values()]
        return self._parts_of_others(thing)

    def _parts_of_others(self, thing: Any) -> list[Any]:
        if type(thing) is types.FunctionType:
            _check_code([thing])
            code, cells = thing.__code__, (cell.cell_contents for cell in thing.__closure__ or ())
            if code.co_filename != thing.__globals__.get("__file__"):
                raise _UnknownError(thing)  # Keras gives a loaded lambda its own module's globals
            where = f"{thing.__globals__['__name__']} {code.co_qualname} {code.co_firstlineno}"
            return [where, thing.__defaults__, thing.__kwdefaults__, *cells]
        if type(thing) is types.MethodType:
            return [thing.__func__, thing.__self__]
        if type(thing) is functools.partial:
            return [thing.func, thing.args, thing.keywords]
        if type(thing) is types.BuiltinFunctionType and _is_library(thing.__self__):
            return [thing.__name__, thing.__self__]
        if type(thing) is optree.PyTreeSpec:
            return [thing.unflatten(range(thing.num_leaves))]
        if _is_library(thing):
            return [thing.__name__]
        if isinstance(thing, np.ndarray | np.generic) or backend.is_constant(thing):
            return self._values(thing)
        raise _UnknownError(thing)


def _is_library(thing: Any) -> bool:
    return isinstance(thing, types.ModuleType) and _package(thing.__name__) in _LIBRARIES


def _walk(things: Iterable[Any], before: _Walk | None) -> _Walk | None:
    try:
        return _Walk([*(() if before else _surroundings()), *things], before)
    except (_UnknownError, OSError, ValueError):  # a source that is gone; an empty cell
        return None


_SETTLED = contextvars.ContextVar[Callable[[], _Walk | None] | None]("settled", default=None)


@contextlib.contextmanager
def unchanging(model: Any) -> Iterator[None]:
    """Within it, all fingerprints include the model, which is gone through only once."""
    token = _SETTLED.set(functools.cache(lambda: _walk([model], None)))
    try:
        yield
    finally:
        _SETTLED.reset(token)


def of(*things: Any) -> str | None:
    """The values of a model's, a metric's or an optimizer's own variables do not count."""
    settled = _SETTLED.get()
    before = settled() if settled else None
    walk = None if settled and not before else _walk(things, before)
    return walk.digest if walk else None
