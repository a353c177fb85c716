"""Walks the public surface: what the two packages export, and the programs' flags."""

import importlib
import inspect
import re
import types
from importlib import metadata
from typing import Any, NamedTuple

import keras
from absl import flags
from absl.testing import flagsaver

import federated
import tfgda
from tfgda_settings import federate_checks, presets, realism, recipes, training

PROGRAMS = sorted(
    point.name
    for point in metadata.distribution("tfgda").entry_points
    if point.group == "console_scripts"
)


class Entry(NamedTuple):
    owner: str  # a module's name, or a class's
    name: str
    value: Any

    @property
    def call(self):
        return self.name + signature(self.value)


def signature(value):
    """Without annotations, which no program depends on."""
    if not callable(value) or (inspect.isclass(value) and issubclass(value, Exception)):
        return ""
    if inspect.isclass(value) and issubclass(value, keras.Layer):
        value = value.__init__  # a layer's own signature is that of its `__new__`
    parameters = inspect.signature(value).parameters.values()
    bare = [one.replace(annotation=one.empty) for one in parameters if one.name != "self"]
    return re.sub(r"<(?:function|class) '?([\w.]+).*?>", r"\1", str(inspect.Signature(bare)))


def exports(module):
    """A module's own come before those of the modules within it."""
    entries = [Entry(module.__name__, name, getattr(module, name)) for name in module.__all__]
    inner = [one.value for one in entries if isinstance(one.value, types.ModuleType)]
    own = [one for one in entries if not isinstance(one.value, types.ModuleType)]
    return sorted(own, key=lambda one: one.name.lower()) + [e for m in inner for e in exports(m)]


EXPORTS = exports(tfgda) + exports(federated)


def members(entry):
    """What a class adds to Keras's and to its exported bases, apart from its fields."""
    if not inspect.isclass(kind := entry.value):
        return []
    exported = [one.value for one in EXPORTS]
    ours = ("tfgda", "federated")
    known = [b for b in kind.__mro__[1:] if b in exported or not b.__module__.startswith(ours)]
    fields = getattr(kind, "_fields", None) or getattr(kind, "__dataclass_fields__", ())
    return [
        Entry(f"{entry.owner}.{entry.name}", name, getattr(kind, name))
        for name in dict.fromkeys(name for base in kind.__mro__ for name in vars(base))
        if not (name.startswith("_") or name in fields or any(hasattr(b, name) for b in known))
    ]


def flags_of(program):
    options = importlib.import_module(f"tfgda_apps.{program.removeprefix('tfgda-')}")
    with flagsaver.flagsaver():
        before = set(flags.FLAGS)
        options.define()
        return [flags.FLAGS[name] for name in flags.FLAGS if name not in before]


def _words():
    """The names that flags take as values."""
    yield "algorithm", federate_checks.ALGORITHMS
    yield "model", federate_checks.STOCK_MODELS
    yield "optimizer", training.OPTIMIZERS
    yield "schedule", training.SCHEDULES
    yield "quantization", training.QUANTIZATIONS
    yield from realism.KNOWN.items()
    for program, methods in (("federate", recipes.FEDERATED), ("finetune", recipes.ALONE)):
        yield f"{program}'s method", methods.recipes
    yield "preset", presets.titles()


def lines():
    found = [f"{one.owner}.{one.call}" for entry in EXPORTS for one in (entry, *members(entry))]
    for program in PROGRAMS:
        for flag in flags_of(program):
            choices = "|".join(getattr(flag.parser, "enum_values", ())) or flag.flag_type()
            found.append(f"{program} --{flag.name}: {choices} = {flag.default!r}")
    found += [f"{kind}: {word}" for kind, words in _words() for word in words]
    # Every `.keras` file finds its classes by these.
    saved = (name for name in keras.saving.get_custom_objects() if name.startswith("tfgda>"))
    return found + [f"saved as {name}" for name in sorted(saved)]
