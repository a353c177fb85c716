"""The folder of a sweep or a preset, which holds a run folder for each of its points."""

import contextlib
import json
from collections.abc import Iterator, Mapping
from pathlib import Path

from tfgda import InputError, files, runs
from tfgda.checkpoints import differences

_RECORD = "experiment.json"
_FORMAT_VERSION = 1


def _saved_identity(path: Path) -> dict[str, str]:
    try:
        record = json.loads(path.read_bytes())
        newer, identity = record["format_version"] > _FORMAT_VERSION, dict(record["identity"])
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path} is damaged. Choose a new --output_dir.") from error
    if newer:
        raise InputError(f"{path.parent} was written by a newer tfgda. Upgrade to resume it.")
    return identity


@contextlib.contextmanager
def claimed(path: Path, identity: Mapping[str, str]) -> Iterator[None]:
    """The folder must be unused, or that of an experiment with this `identity`."""
    record = path / _RECORD
    if record.exists():
        saved = _saved_identity(record)
        unset = dict.fromkeys([*saved, *identity], "unset")
        differences.check_same(
            unset | saved, {**unset, **identity}, path, "choose a new --output_dir"
        )
    else:
        runs.check_unused(path)
    with files.claimed(path):
        content = {"format_version": _FORMAT_VERSION, "identity": identity}
        files.write_text(record, json.dumps(content, indent=2))
        try:
            yield
        except (KeyboardInterrupt, OSError) as error:
            error.__notes__ = [f"The same command with --output_dir={path} resumes."]
            raise
        finally:
            # If the first run was refused, the corrected command may have the folder.
            if not any(inner.is_dir() for inner in path.iterdir()):
                record.unlink()
