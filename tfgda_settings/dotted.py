"""Settings that reach into a part, such as `adabest.beta`."""

from collections.abc import Mapping
from typing import Any

from tfgda_settings.declaring import Settings, texts
from tfgda_settings.errors import InputError
from tfgda_settings.in_memory import InMemory
from tfgda_settings.parts import Chain, split_stages


def split_list(text: str) -> list[str]:
    """At the commas that no brackets enclose."""
    pieces, depth = [""], 0
    for character in text:
        depth += (character in "([") - (character in ")]")
        if character == "," and not depth:
            pieces.append("")
        else:
            pieces[-1] += character
    return [piece.strip() for piece in pieces]


def part_name(text: str) -> str:
    """Such as adabest for 'AdaBest(beta=0.9)', and mine for 'module:Mine'."""
    name = text.partition("(")[0].rpartition(":")[2]
    return name.strip().lower().replace("/", "_").replace("-", "_")


def _with_setting(text: str, key: str, value: Any) -> str:
    name, _, arguments = text.strip().removesuffix(")").partition("(")
    kept = [one for one in split_list(arguments) if one.partition("=")[0].strip() not in (key, "")]
    changed = f"{name}({','.join([*kept, f'{key}={value}'])})"
    return InMemory(changed, text.value) if isinstance(text, InMemory) else changed


def _parts(kind: type[Settings], given: Mapping[str, Any]) -> dict[str, tuple[str, ...]]:
    found = {}
    for name, declared in kind.declared().items():
        if declared.known is not None and name in given:
            value = split_stages(given[name]) if declared.kind is Chain else given[name]
            found[name] = value if isinstance(value, tuple) else (value,)
    return found


def owner(kind: type[Settings], name: str, given: Mapping[str, Any]) -> str | None:
    """The setting that `name` is or reaches into. None if no `given` part has that name."""
    part, dot, _ = name.partition(".")
    found = (n for n, own in _parts(kind, given).items() if part_name(part) in map(part_name, own))
    return next(found, None) if dot else name


def check_applies(kind: type[Settings], name: str, all_given: list[Mapping[str, Any]]) -> None:
    if not any(owner(kind, name, given) for given in all_given):
        raise InputError(
            f"{name} has no effect: no --algorithm, --method or other part is given as "
            f"{name.partition('.')[0]}. Give one so, or drop it."
        )


def applied(kind: type[Settings], given: Mapping[str, Any]) -> dict[str, Any]:
    """With each such setting written into the parts that it belongs to."""
    plain = {name: value for name, value in given.items() if "." not in name}
    for dotted in (name for name in given if "." in name):
        part, key = dotted.split(".", 1)
        for name, own in _parts(kind, plain).items():
            changed = type(own)(
                _with_setting(text, key, given[dotted])
                if part_name(part) == part_name(text)
                else text
                for text in own
            )
            is_several = kind.declared()[name].many or isinstance(own, Chain)
            plain[name] = changed if is_several else changed[0]
    return plain


def lines(kind: type[Settings], given: Mapping[str, Any]) -> list[str]:
    """The `given` settings as a flag file."""
    own = {name: value for name, value in applied(kind, given).items() if name != "callbacks"}
    return [f"--{name}={text}" for name, value in own.items() for text in texts(value)]
