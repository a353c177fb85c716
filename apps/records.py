"""The JSON file in which a command notes what its folder holds."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tfgda import InputError, files

_FORMAT_VERSION = 1


def read(path: Path, *required: str) -> dict[str, Any]:
    """Besides the `required` keys, it has an "identity"."""
    try:
        record = json.loads(path.read_bytes())
        newer = record["format_version"] > _FORMAT_VERSION
        if not newer and not (
            isinstance(record["identity"], dict) and record.keys() >= {*required}
        ):
            raise KeyError
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(
            f"{path} is damaged, or another program's. Choose a new --output_dir."
        ) from error
    if newer:
        raise InputError(f"{path.parent} was written by a newer tfgda. Upgrade to resume it.")
    return record


def write(path: Path, content: Mapping[str, Any]) -> None:
    files.write_text(path, json.dumps({"format_version": _FORMAT_VERSION, **content}, indent=2))
