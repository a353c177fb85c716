"""The values over which a search varies a setting."""

import dataclasses
import math
import re
from typing import Any

from tfgda_settings.dotted import split_list
from tfgda_settings.errors import InputError

_NUMBER = r"[-+]?[\d.]+(?:[eE][-+]?\d+)?"


@dataclasses.dataclass(frozen=True)
class Range:
    """All values from `low` to `high`, from which Optuna draws those that a search tries.

    Args:
        low: the least.
        high: the greatest. If both ends are integers, other than 0 and 1, a part's setting stays
            whole.
        log: whether to draw evenly in the logarithm, as suits a learning rate.
    """

    low: float
    high: float
    log: bool = False

    def __post_init__(self) -> None:
        if not (0 if self.log else -math.inf) < self.low < self.high < math.inf:
            raise InputError(
                f"{self} is no range. The first end must be the lower, and for log above 0."
            )

    def __str__(self) -> str:
        return f"{self.low}:{self.high}" + ":log" * self.log


def parse_axis(flag: str, text: str) -> tuple[str, Any]:
    """NAME=a,b,c or NAME=LOW:HIGH[:log], as the name and its values or their `Range`."""
    name, _, values = (piece.strip() for piece in text.lstrip("-").partition("="))
    forms = "NAME=a,b,c, NAME=LOW:HIGH or NAME=LOW:HIGH:log"
    if not name or not all(pieces := split_list(values)):
        raise InputError(f"--{flag}={text} is not like {forms}.")
    if not re.match(f"{_NUMBER}:", values):
        return name, pieces
    if not (match := re.fullmatch(f"({_NUMBER}):({_NUMBER})(:log)?", values)):
        raise InputError(f"--{flag}={text} is no range. Write {forms}.")
    try:
        low, high = (int(end) if end.isdecimal() else float(end) for end in match.group(1, 2))
    except ValueError as error:
        raise InputError(f"--{flag}={text} is no range: {error}.") from error
    return name, Range(low, high, bool(match[3]))
