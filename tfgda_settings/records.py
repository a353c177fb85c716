"""The JSON file in which a job notes what its folder holds."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tfgda_settings.errors import InputError

RUN, EXPERIMENT = "run.json", "experiment.json"
_FORMAT_VERSION = 2


def read(path: Path, program: str | None, *required: str) -> dict[str, Any]:
    """Besides the `required` keys, it has an "identity" and the `program`'s "defaults"."""
    try:
        record = json.loads(path.read_bytes())
        if record["format_version"] == 1:
            record["defaults"] = _defaults_of_version_1(record["identity"], program)
        newer = record["format_version"] > _FORMAT_VERSION
        if program and "settings" in record:
            raise InputError(f"{path.parent} holds the run of a `fit`. Choose a new --output_dir.")
        if not newer and not (
            all(isinstance(record[name], dict) for name in ("identity", "defaults"))
            and record.keys() >= {*required}
        ):
            raise KeyError
    except InputError:
        raise
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(
            f"{path} is damaged, or another program's. Choose a new --output_dir."
        ) from error
    if newer:
        raise InputError(f"{path.parent} was written by a newer tfgda. Upgrade to resume it.")
    return record


def _defaults_of_version_1(identity: Mapping[str, str], program: str | None) -> dict[str, Any]:
    """That version stored none. They were those of release 0.1.0, and any rates of a probe."""
    rates = ("learning_rate", "head_learning_rate") if "--method" in identity else ()
    probed = {f"probed_{n}": float(identity[f"--{n}"]) for n in rates if f"--{n}" in identity}
    return defaults_of_0_1_0(program) | probed


def defaults_of_0_1_0(program: str | None) -> dict[str, Any]:
    tables = json.loads(Path(__file__).with_name("defaults_0_1_0.json").read_bytes())
    return tables["both"] | tables.get(program, {})


def as_text(content: Mapping[str, Any]) -> str:
    return json.dumps({**content, "format_version": _FORMAT_VERSION}, indent=2)


def of_python(settings: Mapping[str, Any]) -> str:
    """For a `fit`, which has no flags. A report tells runs apart by their `settings`."""
    texts = {name: str(value) for name, value in settings.items()}
    return as_text({"identity": {}, "defaults": {}, "settings": texts})
