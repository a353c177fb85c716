"""Flags as data, and changes to them that reach into a part, such as `adabest.beta`."""

from collections.abc import Iterator, Mapping

from ..cli import FlagError

#: Each given flag's values, as they are written. A name with a dot is a setting of a part.
Flags = Mapping[str, tuple[str, ...]]
_PART_FLAGS = (
    *("algorithm", "method", "optimizer", "schedule", "quantization"),
    *("server_optimizer", "aggregator", "privacy", "compression", "attack", "conditions"),
)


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


def _with_setting(text: str, key: str, value: str) -> str:
    name, _, arguments = text.strip().removesuffix(")").partition("(")
    kept = [one for one in split_list(arguments) if one.partition("=")[0].strip() not in (key, "")]
    return f"{name}({','.join([*kept, f'{key}={value}'])})"


def applies(name: str, flags: Flags) -> bool:
    """False for a setting of a part that the `flags` do not have."""
    part, dot, _ = name.partition(".")
    present = (part_name(text) for flag in _PART_FLAGS for text in flags.get(flag, ()))
    return not dot or part_name(part) in present


def check_applies(name: str, all_flags: list[Flags]) -> None:
    if not any(applies(name, flags) for flags in all_flags):
        part = name.partition(".")[0]
        raise FlagError(
            f"{name} has no effect: no --algorithm, --method or other part is given as {part}. "
            "Give one so, or drop it."
        )


def arguments(flags: Flags) -> Iterator[str]:
    """A command line, with each setting written into the parts that it belongs to."""
    settings = [(*name.split(".", 1), texts[-1]) for name, texts in flags.items() if "." in name]
    for name in (name for name in flags if "." not in name):
        for text in flags[name]:
            for part, key, value in settings if name in _PART_FLAGS else ():
                if part_name(part) == part_name(text):
                    text = _with_setting(text, key, value)
            yield f"--{name}={text}"
