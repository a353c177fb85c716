"""A private run's secret key. Whoever has it can take the noise off, so no run folder holds it."""

import hashlib
import hmac
import os
import secrets
from pathlib import Path

from federated.runtime import backend
from tfgda import files
from tfgda.errors import InputError

_LEAST_BYTES = 16


def check(key: object) -> bytes | None:
    if key is not None and (not isinstance(key, bytes) or len(key) < _LEAST_BYTES):
        raise InputError(
            f"key must be {_LEAST_BYTES} or more bytes, as from secrets.token_bytes(). "
            "Leave it out to have one drawn."
        )
    return key


def check_one_run(key: bytes | None, runs: int) -> None:
    if key is not None and runs > 1:
        raise InputError(
            "Runs with one key have the same noise, which cancels in their difference. "
            "Leave out the key, and each draws its own."
        )


def new() -> bytes:
    return secrets.token_bytes(32)


def derive(key: bytes, purpose: str) -> bytes:
    return hmac.digest(key, purpose.encode(), hashlib.sha256)


def name_of(key: bytes) -> str:
    return derive(key, "name").hex()[:24]


def state_folder() -> Path:
    return Path(os.environ.get("XDG_STATE_HOME") or "~/.local/state").expanduser() / "tfgda"


def path_of(name: str) -> Path:
    return state_folder() / "keys" / Path(name).name


def save(key: bytes) -> None:
    if not (path := path_of(name_of(key))).exists():
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        with files.replacing(path) as partial:
            partial.touch(0o600)
            partial.write_bytes(key)


def recovered(name: str, given: bytes | None) -> bytes:
    """The key of a run that resumes."""
    key = backend.cluster.bytes_of_lead(given or _load(name) or b"?")
    if name_of(key) != name:
        raise InputError(
            "This private run resumes only with its own secret key. Give Privacy that key, or "
            f"copy {path_of(name)} from the machine that began it."
        )
    return key


def _load(name: str) -> bytes | None:
    key = path_of(name).read_bytes() if path_of(name).exists() else b""
    return key if name_of(key) == name else None
