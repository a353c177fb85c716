"""Parts with settings: `name`, `name(key=value,...)` or `module:Class(key=value,...)`."""

import ast
import dataclasses
import importlib
import inspect
import re
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Generic, TypeVar

from .cli import FlagError

_T = TypeVar("_T")
_WORDS = {"true": True, "false": False, "none": None}


@dataclasses.dataclass(frozen=True)
class Part:
    text: str  # as the user wrote it, without spaces
    name: str  # a known name in its listed spelling, or `module:Class`
    module: str
    class_name: str
    settings: dict[str, Any]

    def find(self) -> Any:
        """Its class or function."""
        # As under `python -m`, but last, so that no file of the user's hides a library.
        if str(Path.cwd()) not in sys.path:
            sys.path.append(str(Path.cwd()))
        try:
            kind = getattr(importlib.import_module(self.module), self.class_name, None)
        except ModuleNotFoundError as error:
            raise FlagError(f"{self.text}: {error}. Run from its folder, or install it.") from error
        if not callable(kind):
            raise FlagError(f"{self.text}: {self.module} has no class called {self.class_name}.")
        return kind

    def own_file(self) -> Path | None:
        """The source of a `module:Class` in the working folder, which its user may be editing."""
        path = Path(*self.module.split(".")).with_suffix(".py")
        return path if ":" in self.name and path.is_file() else None

    def build(self, base: type, **defaults: Any) -> Any:
        """An instance of the class, which must derive from `base`."""
        if not isinstance(kind := self.find(), type) or not issubclass(kind, base):
            raise FlagError(
                f"{self.text}: {self.module} has no {base.__name__} called {self.class_name}."
            )
        return self.call(kind, **defaults)

    def call(self, kind: Callable[..., Any], *arguments: Any, **defaults: Any) -> Any:
        try:
            return kind(*arguments, **{**defaults, **self.settings})
        except TypeError as error:
            known = ", ".join(list(inspect.signature(kind).parameters)[len(arguments) :]) or "none"
            raise FlagError(f"{self.text}: {error}. Its settings are: {known}.") from error
        except ValueError as error:
            raise FlagError(f"{self.text}: {error}") from error


def parse(flag: str, text: str, known: Mapping[str, str], *, own: bool = True) -> Part:
    """`known` maps each short name to its `module:Class`. With `own`, a user may name another."""
    malformed = FlagError(f"--{flag}={text} is not of the form name or name(key=value,...).")
    match = re.fullmatch(r"\s*([\w./:-]+)\s*(\(.*\))?\s*", text)
    if not match:
        raise malformed
    name, arguments = match[1].replace(".py:", ":"), match[2] or "()"
    # So that a class's name in Python, such as TrimmedMean, serves too.
    listed = next((one for one in known if _letters(one) == _letters(name)), name)
    target = name if own and ":" in name else known.get(listed)
    if target is None or not re.fullmatch(r"\w[\w.]*:\w+", target):
        choices = ", ".join(known) + (" or module:Class" if own else "")
        raise FlagError(f"Unknown {flag} {name!r}. Use {choices}.")
    try:
        call = ast.parse(f"part{arguments}", mode="eval").body
        if not isinstance(call, ast.Call) or not isinstance(call.func, ast.Name) or call.args:
            raise malformed
        settings = {str(keyword.arg): _value(keyword.value) for keyword in call.keywords}
    except (SyntaxError, ValueError):
        raise malformed from None
    module, class_name = target.split(":")
    if module == "keras.optimizers":  # which refuse whole numbers for these
        rates = ("learning_rate", "momentum")
        settings |= {n: float(settings[n]) for n in rates if type(settings.get(n)) is int}
    return Part("".join(text.split()), listed, module, class_name, settings)


def optional(
    flag: str, text: str | None, known: Mapping[str, str], *, own: bool = True, off: str = "none"
) -> Part | None:
    """None for a flag that is unset, "none" or `off`."""
    if text is None or text.strip().lower() in ("none", off):
        return None
    return parse(flag, text, known, own=own)


@dataclasses.dataclass(frozen=True)
class Shorthands(Generic[_T]):
    """Names for settings of one `kind`, which the user's own settings override."""

    flag: str
    kind: type[_T]
    named: Mapping[str, Mapping[str, Any]]

    def parse(self, text: str) -> Part:
        target = f"{self.kind.__module__}:{self.kind.__name__}"
        part = parse(self.flag, text, dict.fromkeys(self.named, target), own=False)
        self.settings(part)
        return part

    def settings(self, part: Part) -> _T:
        return part.build(self.kind, **self.named[part.name])


def _letters(name: str) -> str:
    return re.sub("[_/-]", "", name.lower())


def _value(node: ast.expr) -> Any:
    """A literal, or a bare word, since quotes within a flag are awkward in a shell."""
    if isinstance(node, ast.Name):
        return _WORDS.get(node.id, node.id)
    return ast.literal_eval(node)
