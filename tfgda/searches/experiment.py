"""Many runs of one job in one folder and one process, where they share compilations."""

import contextlib
import dataclasses
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from tfgda import files, runs
from tfgda.runs import identities, jobs
from tfgda_settings import records
from tfgda_settings.training import Watch


@contextlib.contextmanager
def claimed(
    path: Path, identity: Mapping[str, str], program: str | None = None
) -> Iterator[dict[str, Any]]:
    """The folder must be unused, or an experiment's with this `identity`. Gives its record."""
    file, record = path / records.EXPERIMENT, {"identity": identity, "defaults": {}}
    if file.exists():
        saved = records.read(file, program)
        identities.check_same(saved["identity"], identity, path, "choose a new --output_dir")
        record["defaults"] = saved["defaults"]
    else:
        runs.check_unused(path)
    with files.claimed(path):
        files.write_text(file, records.as_text(record))
        try:
            yield record
        except (KeyboardInterrupt, OSError) as error:
            error.__notes__ = [f"The same command with --output_dir={path} resumes."]
            raise
        finally:
            # If the first run was refused, the corrected command may have the folder.
            if not any(inner.is_dir() for inner in path.iterdir()):
                file.unlink()
                (path / "flags.txt").unlink(missing_ok=True)


class Experiment:
    """All its runs get the defaults with which it began.

    Attributes:
        defaults: those that take the place of this release's.
    """

    def __init__(self, job: jobs.Job) -> None:
        self._job = job
        self.kind: Any = job.settings
        self.defaults: dict[str, Any] = {}
        self.for_all: dict[str, Any] = {}  # more of them, which are not recorded

    def read(self, given: Mapping[str, Any]) -> Any:
        return self.kind.read(given, {**self.defaults, **self.for_all})

    def recall(self, path: Path) -> None:
        """Takes the defaults of any experiment there, which may name another algorithm."""
        if (file := path / records.EXPERIMENT).exists():
            self.defaults = records.read(file, self.kind.name)["defaults"]

    def check(self, given: Mapping[str, Any]) -> None:
        """As far as it can be without the data."""
        self.for_all |= self._job.check(self.read(given))

    @contextlib.contextmanager
    def claimed(self, path: Path, identity: Mapping[str, str]) -> Iterator[None]:
        with claimed(path, identity, self.kind.name) as self._record:
            self._file, self.defaults = path / records.EXPERIMENT, self._record["defaults"]
            yield

    def run(
        self, given: Mapping[str, Any], folder: Path, watch: Watch | None = None
    ) -> list[dict[str, Any]]:
        """Runs or resumes one contender in silence, and returns each seed's summary."""
        options = dataclasses.replace(self.read({**given, "output_dir": folder}), watch=watch)
        try:
            with jobs.quietly(0):
                self._job.run(options)
        finally:
            if folder.exists():  # or else it was refused
                self.defaults.update({**options.default.constants, **self.defaults})
                files.write_text(self._file, records.as_text(self._record))
        summaries = runs.summaries_in(folder)
        if left_out := sum(one.get("clients_left_out", 0) for one in summaries):
            message = f"{left_out} client updates in {folder} were not finite and were left out."
            warnings.warn(message, stacklevel=2)
        return summaries
