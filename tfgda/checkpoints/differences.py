"""Tells a run from another that is aimed at its folder."""

from collections.abc import Mapping
from pathlib import Path

from tfgda.errors import InputError, some


def check_same(
    saved: Mapping[str, object], now: Mapping[str, object], folder: Path, remedy: str
) -> None:
    """Only names that both have are compared, since a later release may describe more."""
    changes = [
        f"{name} was {saved[name]} and is now {now[name]}"
        for name in now
        if saved.get(name, now[name]) != now[name]
    ]
    if changes:
        raise InputError(
            f"{folder} already holds another run: {some(changes, 12)}. "
            f"Undo that to resume it, or {remedy}."
        )
