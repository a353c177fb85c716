"""The error for bad input."""

import re


def as_keywords(text: str) -> str:
    """Messages name settings as flags. In Python they are keywords, without the dashes."""
    return re.sub(r"(?<![^\s(])--(?!flagfile|helpshort)(?=[a-z])", "", text)


class InputError(ValueError):
    """Something the user gave cannot be used. The message names the cause and the remedy."""

    __module__ = "tfgda"

    def __str__(self) -> str:
        return as_keywords(super().__str__())
