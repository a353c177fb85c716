"""The folder of a sweep or a preset, which holds a run folder for each of its points."""

import contextlib
from collections.abc import Iterator, Mapping
from pathlib import Path

from tfgda import files, runs

from .. import identities, records
from .program import Program


@contextlib.contextmanager
def claimed(
    path: Path, identity: Mapping[str, str], program: Program | None = None
) -> Iterator[None]:
    """The folder must be unused, or that of an experiment with this `identity`.

    All runs of the `program` in it get the defaults with which the experiment began.
    """
    record, defaults = path / records.EXPERIMENT, {}
    if record.exists():
        saved = records.read(record, program.name if program else None)
        identities.check_same(saved["identity"], identity, path, "choose a new --output_dir")
        defaults = saved["defaults"]
    else:
        runs.check_unused(path)

    def note(used: Mapping[str, object]) -> None:
        defaults.update({**used, **defaults})
        records.write(record, {"identity": identity, "defaults": defaults})

    with files.claimed(path):
        note({})
        if program:
            program.inherited, program.note_defaults = defaults, note
        try:
            yield
        except (KeyboardInterrupt, OSError) as error:
            error.__notes__ = [f"The same command with --output_dir={path} resumes."]
            raise
        finally:
            # If the first run was refused, the corrected command may have the folder.
            if not any(inner.is_dir() for inner in path.iterdir()):
                record.unlink()
                (path / "flags.txt").unlink(missing_ok=True)
