"""Claims a command's folder, and resumes the run in it if that is the same command's."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from tfgda import files, runs
from tfgda.checkpoints import differences
from tfgda.errors import InputError
from tfgda.runs import budgeted, identities
from tfgda_settings import records
from tfgda_settings.finetune import USUAL_SECONDS


def check_usable(path: Path) -> None:
    """A quick refusal, before any data is read."""
    if not (path / records.RUN).exists():
        runs.check_unused(path)


def _read(folder: Path, options: Any) -> dict[str, Any]:
    return records.read(folder / records.RUN, options.name, "length", "reached", "done")


def _check_defaults(
    saved: Mapping[str, Any], now: Mapping[str, Any], path: Path, remedy: str
) -> None:
    unset = {"personal_models": False}  # which is only recorded where it holds
    differences.check_same({**unset, **saved}, {**unset, **now}, path, remedy)


def _unfinished(options: Any, identity: Mapping[str, str], length: int) -> Path | None:
    """The latest run of this very command that was cut short, and is not running."""
    for path in sorted(options.output_dir.parent.glob(f"*/{records.RUN}"), reverse=True):
        with contextlib.suppress(InputError, OSError):
            record = _read(path.parent, options)
            if record["identity"] == identity and record["reached"] < record["length"] == length:
                _check_defaults(record["defaults"], options.default.used, path, "")
                with files.claimed(path.parent):
                    return path.parent
    return None


class Folders:
    """Where a command's trials write, and which of them need not run.

    Args:
        options: the command's.
        path: the folder to write.
        kept: the folder with the checkpoints and with earlier results. It is `path`, except
            for the processes of a cluster that do not keep their results.
        done: the trials that were finished before, by their folders.
    """

    def __init__(self, options: Any, path: Path, kept: Path, done: Sequence[str]) -> None:
        self.options, self.done, self._kept = options, list(done), kept
        self.root = runs.RunFolder(path, options.lines(), resume=True)

    def is_done(self, trial: Path) -> bool:
        return trial.as_posix() in self.done

    def require(self, name: str) -> None:
        """A trial whose folder lacks this file is finished anew, from its checkpoint."""
        self.done = [trial for trial in self.done if (self._kept / trial / name).exists()]

    def open(self, trial: Path, flags: Sequence[str] | None) -> runs.RunFolder:
        folder = runs.RunFolder(self.root.path / trial, flags, resume=True)
        folder.checkpoints = self._kept / trial / folder.checkpoints.name
        return folder

    def results(self, trial: Path) -> Path:
        return (self._kept if self.is_done(trial) else self.root.path) / trial

    def mark_done(self, trial: Path) -> None:
        """Notes it for a later command."""


class Command(Folders):
    """What `run.json` records: the command, its defaults, its length, and the trials done."""

    def __init__(self, options: Any, path: Path, identity: dict[str, str], length: int) -> None:
        self._path, self._default = path, options.default
        self._record: dict[str, Any] = {
            "identity": identity,
            "defaults": {},
            "length": length,
            "done": [],
            "reached": 0,  # the length at which it last finished
        }
        check_usable(path)
        if (path / records.RUN).exists():
            self._continue(_read(path, options))
        self._write()
        results = ("summary.json", "metrics.csv")
        done = [t for t in self._record["done"] if all((path / t / n).exists() for n in results)]
        super().__init__(options, path, path, done)

    def _continue(self, saved: dict[str, Any]) -> None:
        identity, length = self._record["identity"], self._record["length"]
        remedy = "choose a new --output_dir"
        if (self._path / "flags.txt").exists():
            remedy += f". Its own flags are --flagfile={self._path}/flags.txt"
        identities.check_same(saved["identity"], identity, self._path, remedy)
        _check_defaults(saved["defaults"], self._default.used, self._path, remedy)
        if length < saved["reached"]:
            flag = identity["the unit of length"]
            raise InputError(
                f"{self._path} holds a longer run: {flag} was {saved['reached']} and is now "
                f"{length}. Give at least {saved['reached']}, or choose a new --output_dir."
            )
        self._record |= {"reached": saved["reached"], "defaults": saved["defaults"]}
        if length == saved["length"]:
            self._record["done"] = saved["done"]

    def _write(self) -> None:
        self._record["defaults"] |= self._default.used
        files.write_text(self._path / records.RUN, records.as_text(self._record))

    def mark_done(self, trial: Path) -> None:
        self._record["done"] = [*dict.fromkeys([*self._record["done"], trial.as_posix()])]
        self._write()

    def reopen(self, trial: Path) -> None:
        """So that a later command goes on with it."""
        self._record["done"] = [one for one in self._record["done"] if one != trial.as_posix()]

    def finish(self) -> None:
        self._record["reached"] = self._record["length"]
        self._write()


@contextlib.contextmanager
def claimed(options: Any, facts: Mapping[str, Sequence[str] | int]) -> Iterator[Command]:
    """`facts` about the data help to show how it changed."""
    lengths = (getattr(options, name, None) for name in (*identities.LENGTHS, "time_limit"))
    length = next(filter(None, lengths), USUAL_SECONDS)
    facts = {**facts, **budgeted.facts(options, length)}
    identity = identities.of(options) | {name: str(value) for name, value in facts.items()}
    path = options.output_dir
    if "output_dir" not in options.given:
        path = _unfinished(options, identity, length) or path
    with files.claimed(path):
        command = Command(options, path, identity, length)
        try:
            yield command
        except (KeyboardInterrupt, OSError) as error:
            error.add_note(f"The same command resumes the run in {path}.")
            raise
        command.finish()
