"""The folder of a sweep or a preset, which holds a run folder for each of its points."""

import contextlib
from collections.abc import Iterator, Mapping
from pathlib import Path

from tfgda import files, runs

from .. import identities, records

_RECORD = "experiment.json"


@contextlib.contextmanager
def claimed(path: Path, identity: Mapping[str, str]) -> Iterator[None]:
    """The folder must be unused, or that of an experiment with this `identity`."""
    record = path / _RECORD
    if record.exists():
        identities.check_same(
            records.read(record)["identity"], identity, path, "choose a new --output_dir"
        )
    else:
        runs.check_unused(path)
    with files.claimed(path):
        records.write(record, {"identity": identity})
        try:
            yield
        except (KeyboardInterrupt, OSError) as error:
            error.__notes__ = [f"The same command with --output_dir={path} resumes."]
            raise
        finally:
            # If the first run was refused, the corrected command may have the folder.
            if not any(inner.is_dir() for inner in path.iterdir()):
                record.unlink()
