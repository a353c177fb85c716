"""The error for bad input, the checks that raise it, and parts of its messages."""

import math
import numbers
import re
from collections.abc import Collection, Sequence

from tfgda_settings.errors import InputError


def check_count(name: str, value: object, minimum: int = 1, maximum: float = math.inf) -> int:
    if isinstance(value, numbers.Integral) and not isinstance(value, bool):
        count = int(value)
        if minimum <= count <= maximum:
            return count
    upper = f" and at most {maximum}" if math.isfinite(maximum) else ""
    raise InputError(f"{name} must be a whole number of at least {minimum}{upper}, got {value!r}.")


def check_flag(name: str, value: object) -> bool:
    if not isinstance(value, bool):
        raise InputError(f"{name} must be True or False, got {value!r}.")
    return value


def check_number(
    name: str, value: object, maximum: float = math.inf, *, positive: bool = False
) -> float:
    """Returns `value` if it is finite and lies from 0 (left out if `positive`) to `maximum`."""
    if isinstance(value, numbers.Real) and not isinstance(value, bool):
        number = float(value)
        if math.isfinite(number) and 0 <= number <= maximum and (number > 0 or not positive):
            return number
    lower = "above 0" if positive else "at least 0"
    upper = f" and at most {maximum:g}" if math.isfinite(maximum) else ""
    raise InputError(f"{name} must be a number, {lower}{upper}; got {value!r}.")


def check_choice(name: str, value: str, choices: Collection[str]) -> str:
    if value not in choices:
        raise InputError(f"{name} must be one of {', '.join(choices)}; got {value!r}.")
    return value


def some(names: Sequence[str], most: int = 5) -> str:
    """The first few `names`, and how many more there are."""
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if names[most:] else "")


def first_line(error: Exception) -> str:
    """The cause, from among the frames and arguments that Keras and TensorFlow wrap round it."""
    text = str(error)
    bold = re.search(r"\x1b\[1m(.*?)\x1b\[0m", text, re.DOTALL)
    cause = bold[1] if bold else re.split(r"\n\s*\w*Error: ", text)[-1]
    return next((line.strip() for line in cause.splitlines() if line.strip()), repr(error))
