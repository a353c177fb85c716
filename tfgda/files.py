"""Writes files so that a crash, a full disk or a second run cannot spoil what is there."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

import filelock

from tfgda.errors import InputError

LOCK = ".lock"
PARTIAL = ".partial."


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Gives a path to write, which takes the place of `path` only once it is whole on disk."""
    # A prefix, because writers choose their format by the suffix.
    partial = path.with_name(PARTIAL + path.name)
    try:
        yield partial
        with partial.open("rb+") as file:
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
    if os.name == "posix":
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as partial:
        partial.write_text(text, encoding="utf-8", newline="")


@contextlib.contextmanager
def claimed(folder: Path) -> Iterator[None]:
    """Creates the folder, and keeps other runs out. The claim ends with the process."""
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = filelock.FileLock(folder / LOCK).acquire(blocking=False)
    except filelock.Timeout:
        raise InputError(
            f"Another run is using {folder}. Wait for it to end, or choose another folder."
        ) from None
    with lock:
        yield
