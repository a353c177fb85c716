"""Declares a job's settings once, for its flags, its keywords and its records."""

import dataclasses
import difflib
import functools
import numbers
import os
import typing
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, Self

from absl import flags

from tfgda_settings import defaults, objects
from tfgda_settings.errors import InputError
from tfgda_settings.in_memory import InMemory
from tfgda_settings.parts import Chain, Part

_NUMBERS = {int: (numbers.Integral, "a whole number"), float: (numbers.Real, "a number")}


@dataclasses.dataclass(frozen=True)
class Setting:
    default: Any
    help: str
    choices: Sequence[str] = ()
    sign: str | None = None  # "above" or "at least", of 0
    known: Mapping[str, str] | None = None  # of a part: its short names
    objects: bool = False  # whether Python may give data or a model itself
    condition: bool = False  # whether it changes the problem, and so is not to be tuned
    name: str = ""
    kind: type = str
    many: bool = False

    def converted(self, value: Any) -> Any:
        """From a Python value, or from its text."""
        if isinstance(value, Mapping) and not self.objects:
            value = self._pairs(value)
        if isinstance(value, list | tuple) and (self.many or self.kind is Chain):
            return (tuple if self.many else Chain)(map(self._one, value))
        return (self._one(value),) if self.many else self._one(value)

    def _pairs(self, pairs: Mapping[Any, Any]) -> Any:
        if self.name == "default":
            return [line.removeprefix("--default=") for line in defaults.lines(pairs)]
        return ",".join(f"{name}={value}" for name, value in pairs.items())

    def _one(self, value: Any) -> Any:
        value = os.fspath(value) if isinstance(value, os.PathLike) else value
        if isinstance(value, str):
            return self._parsed(value)
        if self.kind in _NUMBERS:
            base, words = _NUMBERS[self.kind]
            if isinstance(value, bool) or not isinstance(value, base):
                raise InputError(f"--{self.name} must be {words}, got {value!r}.")
            return self.kind(value)
        if self.objects:
            return InMemory.of(self.name, value)
        if self.known is not None:
            return objects.text_of(value, self.known)
        if isinstance(value, numbers.Integral | type):  # such as a label, or a layer's class
            return self._parsed(getattr(value, "__name__", str(value)))
        raise InputError(f"--{self.name} cannot be {value!r}. It takes: {self.help}")

    def _parsed(self, text: str) -> Any:
        if self.choices and text not in self.choices:
            raise InputError(f"--{self.name} must be one of {', '.join(self.choices)}: not {text}.")
        try:
            if self.kind is bool:
                return flags.BooleanParser().parse(text)
            return self.kind(text) if self.kind in _NUMBERS else text
        except ValueError:
            words = "true or false" if self.kind is bool else _NUMBERS[self.kind][1]
            raise InputError(f"--{self.name} must be {words}, got {text}.") from None


def setting(default: Any, help: str, *choices: str, **more: Any) -> Any:
    """A field of `Settings`. Its annotation says what it holds once it is read."""
    declared = Setting(default, help, choices, **more)
    return dataclasses.field(metadata={"setting": declared})


def texts(value: Any) -> list[str]:
    """What a setting's value, or each of its values, is at the command line."""
    items = value if isinstance(value, tuple) else (value,)
    written = [str(one.text if isinstance(one, Part) else one) for one in items if one is not None]
    return ["+".join(written)] if isinstance(value, Chain) and value else written


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    """A field for each setting, checked. None means that it is unset, or does not apply."""

    #: Of the command, after "tfgda-".
    name: ClassVar[str]
    given: frozenset[str]  # the names that the user set

    @classmethod
    @functools.cache
    def declared(cls) -> dict[str, Setting]:
        """A class's own come before those of its bases."""
        found = {}
        fields = [field for field in dataclasses.fields(cls) if field.metadata]
        for field in sorted(fields, key=lambda one: one.name not in cls.__annotations__):
            hint: Any = field.type
            if type(None) in typing.get_args(hint):
                hint = typing.get_args(hint)[0]
            many = typing.get_origin(hint) is tuple or field.name == "default"
            kind = (*typing.get_args(hint), hint)[0]
            kind = str if kind is Path or field.name == "default" else kind
            own = field.metadata["setting"]
            found[field.name] = dataclasses.replace(own, name=field.name, kind=kind, many=many)
        return found

    @classmethod
    def converted(cls, given: Mapping[str, Any]) -> dict[str, Any]:
        """Without those that are None. A name with a dot is a setting of a part."""
        declared, found = cls.declared(), {}
        for name, value in given.items():
            if name in declared:
                found[name] = None if value is None else declared[name].converted(value)
            elif "." in name or (name == "callbacks" and name in cls.__dataclass_fields__):
                found[name] = value
            else:
                alike = "".join(
                    f"Is it --{n}? " for n in difflib.get_close_matches(name, declared, 1)
                )
                raise InputError(
                    f"tfgda-{cls.name} has no --{name}. {alike}See tfgda-{cls.name} --helpshort."
                )
        return {name: value for name, value in found.items() if value is not None or "." in name}

    @classmethod
    def read(cls, given: Mapping[str, Any]) -> Self:
        """Checks all that needs no data."""
        raise NotImplementedError

    def items(self) -> Iterator[tuple[str, Any]]:
        return ((name, getattr(self, name)) for name in self.declared())

    def lines(self) -> list[str]:
        """Of a flag file that repeats the run, into a folder of the user's choice."""
        left_out = (*OF_THE_LAUNCH, "default")
        return [f"--{n}={text}" for n, v in self.items() if n not in left_out for text in texts(v)]


#: These say where a run goes, and not what it is.
OF_THE_LAUNCH = ("output_dir", "log_to", "coordinator", "processes", "process_id")
