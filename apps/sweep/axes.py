"""What `--vary` says: a flag or a part's setting, and its values or their range."""

import dataclasses
import math
import re

from ..cli import FlagError
from ..experiments import settings

_NUMBER = r"[-+]?[\d.]+(?:[eE][-+]?\d+)?"


@dataclasses.dataclass(frozen=True)
class Axis:
    text: str
    name: str
    values: tuple[str, ...]  # of a range, its ends
    is_range: bool = False
    log: bool = False
    whole: bool = False


def parse(text: str, whole_flags: set[str]) -> Axis:
    name, _, values = (piece.strip() for piece in text.lstrip("-").partition("="))
    pieces = settings.split_list(values)
    if not name or not all(pieces):
        raise FlagError(
            f"--vary={text} is not like NAME=a,b,c, NAME=LOW:HIGH or NAME=LOW:HIGH:log."
        )
    if not re.match(f"{_NUMBER}:", values):
        if len(set(pieces)) < len(pieces):
            raise FlagError(f"--vary={text} has a value twice. Use --seeds to repeat a run.")
        return Axis(text, name, tuple(pieces))
    low, high, *scale = values.split(":")
    try:
        usable = (0 if scale else -math.inf) < float(low) < float(high) < math.inf
    except ValueError:
        usable = False
    if not usable or scale not in ([], ["log"]):
        raise FlagError(
            f"--vary={text} is no range. Write LOW:HIGH or LOW:HIGH:log, with LOW below HIGH and, "
            "for log, above 0."
        )
    # A setting's type is unknown, and 0:1 can only mean the fractions between.
    counts = "." in name and low.isdecimal() and high.isdecimal() and int(high) > 1
    return Axis(text, name, (low, high), True, bool(scale), counts or name in whole_flags)
