"""Parts with settings: `name`, `name(key=value,...)` or `module:Class(key=value,...)`."""

import ast
import dataclasses
import importlib
import inspect
import re
import sys
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any

from tfgda_settings.defaults import Defaults
from tfgda_settings.errors import InputError
from tfgda_settings.in_memory import InMemory

_WORDS = {"true": True, "false": False, "none": None}
_PLAIN = bool | int | float | str | None


@dataclasses.dataclass(frozen=True)
class Part:
    text: str  # as the user wrote it, without spaces
    name: str  # a known name in its listed spelling, or `module:Class`
    module: str
    class_name: str
    settings: dict[str, Any]
    default: Defaults = dataclasses.field(compare=False, repr=False)
    role: str = ""  # tells its defaults from those of the same name in another flag
    kind: Any = dataclasses.field(default=None, compare=False, repr=False)  # if Python gave it

    def find(self) -> Any:
        """Its class or function."""
        if self.kind is not None:
            return self.kind
        # As under `python -m`, but last, so that no file of the user's hides a library.
        if str(Path.cwd()) not in sys.path:
            sys.path.append(str(Path.cwd()))
        try:
            kind = getattr(importlib.import_module(self.module), self.class_name, None)
        except ModuleNotFoundError as error:
            raise InputError(
                f"{self.text}: {error}. Run from its folder, or install it."
            ) from error
        # A flag file may come from anyone, so it calls no installed function of its own choice.
        if not (isinstance(kind, type) or (callable(kind) and self._is_ours_or_the_users(kind))):
            raise InputError(f"{self.text}: {self.module} has no class called {self.class_name}.")
        return kind

    def _is_ours_or_the_users(self, function: Any) -> bool:
        if ":" not in self.name:
            return True
        own = self.own_file()
        return bool(
            own
            and inspect.isfunction(function)
            and Path(inspect.getfile(function)).resolve() == own.resolve()
        )

    def own_file(self) -> Path | None:
        """The source of a `module:Class` in the working folder, which its user may be editing."""
        path = Path(*self.module.split(".")).with_suffix(".py")
        return path if ":" in self.name and self.kind is None and path.is_file() else None

    def find_derived(self, base: type) -> Any:
        """Its class, which must derive from `base`."""
        if not isinstance(kind := self.find(), type) or not issubclass(kind, base):
            raise InputError(
                f"{self.text}: {self.module} has no {base.__name__} called {self.class_name}."
            )
        return kind

    def build(self, base: type, usual: Mapping[str, Any] | None = None, **given: Any) -> Any:
        return self.call(self.find_derived(base), usual=usual, **given)

    def _owner(self, kind: Any) -> str:
        """Whose defaults it has. A user's class may inherit its settings from a stock one."""
        base = next((one for one in getattr(kind, "__mro__", ()) if "__init__" in vars(one)), kind)
        is_stock = base.__module__.split(".")[0] in ("federated", "tfgda", "keras")
        return base.__name__.lower() if is_stock and ":" in self.name else self.name

    def _defaults(
        self, kind: Any, arguments: int, usual: Mapping[str, Any], given: Collection[str]
    ) -> dict[str, Any]:
        """The run's values for the settings that are not `given`, where `kind` has others."""
        parameters = list(inspect.signature(kind).parameters.values())[arguments:]
        own = {one.name: one.default for one in parameters if isinstance(one.default, _PLAIN)}
        own.pop("name", None)
        prefix = self.role + self._owner(kind)
        self.default.check_settings(prefix, {one.name for one in parameters} | usual.keys())
        values = {
            name: self.default(f"{prefix}.{name}", value)
            for name, value in {**own, **usual}.items()
            if name not in given
        }
        return {name: v for name, v in values.items() if name not in own or v != own[name]}

    def call(
        self,
        kind: Callable[..., Any],
        *arguments: Any,
        usual: Mapping[str, Any] | None = None,
        **given: Any,
    ) -> Any:
        """Its own settings come first, then the `given` ones, the `usual` ones and `kind`'s."""
        given |= self.settings
        try:
            defaults = self._defaults(kind, len(arguments), usual or {}, given)
            return kind(*arguments, **defaults, **given)
        except TypeError as error:
            known = ", ".join(list(inspect.signature(kind).parameters)[len(arguments) :]) or "none"
            raise InputError(f"{self.text}: {error}. Its settings are: {known}.") from error
        except ValueError as error:
            raise InputError(f"{self.text}: {error}") from error


class Chain(tuple[Any, ...]):
    """Parts, or their texts, that one flag joins with a plus sign."""


def split_stages(given: str | Chain) -> Chain:
    if isinstance(given, InMemory | Chain):
        return given if isinstance(given, Chain) else Chain([given])
    return Chain(re.split(r"\+(?![^(]*\))", given))


def parse(
    flag: str, text: str, known: Mapping[str, str], default: Defaults, *, own: bool = True
) -> Part:
    """`known` maps each short name to its `module:Class`. With `own`, a user may name another."""
    malformed = InputError(f"--{flag}={text} is not of the form name or name(key=value,...).")
    match = re.fullmatch(r"\s*([\w./:-]+)\s*(\(.*\))?\s*", text)
    if not match:
        raise malformed
    name, arguments = match[1].replace(".py:", ":"), match[2] or "()"
    kind = text.value if isinstance(text, InMemory) else None
    name = name if kind is None else f"python:{name}"
    # So that a class's name in Python, such as TrimmedMean, serves too.
    listed = next((one for one in known if _letters(one) == _letters(name)), name)
    target = name if own and ":" in name else known.get(listed)
    # Importing a package's `__main__` would run it.
    if target is None or not re.fullmatch(r"\w[\w.]*:\w+", target) or "__main__" in target:
        choices = ", ".join(known) + (" or module:Class" if own else "")
        raise InputError(f"Unknown {flag} {name!r}. Use {choices}.")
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
    role = "server_" if flag == "server_optimizer" else ""
    return Part("".join(text.split()), listed, module, class_name, settings, default, role, kind)


def optional(
    flag: str,
    values: Mapping[str, Any],
    known: Mapping[str, str],
    *,
    own: bool = True,
    off: str = "none",
) -> Part | None:
    """None for a flag that is unset, "none" or `off`."""
    if (text := values[flag]) is None or text.strip().lower() in ("none", off):
        return None
    return parse(flag, text, known, values["default"], own=own)


def _letters(name: str) -> str:
    return re.sub("[_/-]", "", name.lower())


def _value(node: ast.expr) -> Any:
    """A literal, or a bare word, since quotes within a flag are awkward in a shell."""
    if isinstance(node, ast.Name):
        return _WORDS.get(node.id, node.id)
    return ast.literal_eval(node)
