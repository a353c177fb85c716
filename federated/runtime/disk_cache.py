"""Keeps what compiling gave, for later processes. Any fault here costs time and nothing else."""

import contextlib
import functools
import hashlib
import os
import platform
import sys
import tempfile
from pathlib import Path

import keras
import numpy as np

MOST_BYTES = 2**30
_CHECKSUM = hashlib.sha256().digest_size
_OF_A_PROCESSOR = ("model name", "flags", "Features", "CPU implementer", "CPU part")
_SETTINGS = ("XLA_FLAGS", "TF_XLA_FLAGS", "TF_ENABLE_ONEDNN_OPTS")


def root() -> Path | None:
    """None if the user wants no cache."""
    own = os.environ.get("TFGDA_CACHE")
    if own == "off":
        return None
    usual = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "tfgda")
    return Path(os.path.expanduser(own or usual))  # noqa: PTH111 (Path's raises without a home)


@functools.cache
def _machine() -> str:
    """Compiled code is for one kind of processor, and a home folder may be shared by many."""
    info = Path("/proc/cpuinfo")
    lines = info.read_text().partition("\n\n")[0].splitlines() if info.exists() else []
    processor = [line for line in lines if line.startswith(_OF_A_PROCESSOR)] or platform.uname()
    libraries = (keras, np, sys.modules[keras.config.backend()])
    versions = [(library.__name__, library.__version__) for library in libraries]
    return str([processor, platform.machine(), sys.version, versions])


def _path(key: str) -> Path | None:
    folder, settings = root(), list(map(os.environ.get, _SETTINGS))
    name = hashlib.sha256(f"{_machine()} {settings} {key}".encode()).hexdigest()
    return folder and folder / "programs" / name


def _checksum(path: Path, data: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + data).digest()


def read(key: str) -> bytes | None:
    with contextlib.suppress(OSError):
        # It holds machine code, so another user's is never run.
        if (path := _path(key)) and path.stat().st_uid == getattr(os, "getuid", int)():
            whole = path.read_bytes()
            if whole[:_CHECKSUM] == _checksum(path, whole[_CHECKSUM:]):
                with contextlib.suppress(OSError):
                    path.touch()
                return whole[_CHECKSUM:]
    return None


def write(key: str, data: bytes) -> None:
    if not (path := _path(key)) or len(data) > MOST_BYTES // 4:
        return
    with contextlib.suppress(OSError):
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as file:
            file.write(_checksum(path, data) + data)
        Path(file.name).replace(path)
        # Small entries come by the dozen, and each set of them with a large one.
        if len(data) > 2**12:
            _make_room(path.parent)


def _make_room(folder: Path) -> None:
    """Removes the entries that were used longest ago."""
    entries, room = [(path.stat(), path) for path in folder.iterdir()], MOST_BYTES
    for stat, path in sorted(entries, key=lambda entry: -entry[0].st_mtime):
        room -= stat.st_size + 2**12
        if room < 0:
            path.unlink(missing_ok=True)
