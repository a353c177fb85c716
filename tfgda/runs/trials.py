"""The folders and results of a command's trials: one for each compared name and each seed."""

import gc
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from tfgda import plots, runs
from tfgda.runs import file_names
from tfgda.runs.resuming import Folders


class Trial(Protocol):
    def run(self, folder: runs.RunFolder) -> object: ...


#: Runs trials, each into its folder.
Fill = Callable[[Sequence[tuple[Any, runs.RunFolder]]], None]


def _one_by_one(pairs: Sequence[tuple[Trial, runs.RunFolder]]) -> None:
    for trial, folder in pairs:
        trial.run(folder)


class _Job(NamedTuple):
    inner: Path
    title: str
    flags: Sequence[str] | None
    make: Callable[[], Trial]


class Trials:
    """A single trial fills the top folder; of several, each gets its own within it.

    Args:
        command: holds the top folder, and knows which trials are done.
        kind: what is compared, such as "algorithm": the key of a summary and a column of metrics.
        names: of what is compared.
    """

    def __init__(self, command: Folders, kind: str, names: Sequence[str]) -> None:
        self.root = command.root
        self.several = len(names) * command.options.seeds > 1
        self.summaries: list[dict[str, Any]] = []
        self.curves: dict[str, list[plots.Rows]] = {name: [] for name in names}
        self._command, self._kind = command, kind
        self._rows: list[dict[str, Any]] = []

    def run(self, name: str, options: Any, make: Callable[[], Trial]) -> None:
        self.run_together([(name, options, make)], _one_by_one)

    def run_together(self, trials: Sequence[tuple[str, Any, Any]], fill: Fill) -> None:
        """Takes the arguments of `run` for each."""
        jobs = [
            _Job(
                self._inner(name, own.seed),
                f"{name}, seed {own.seed}",
                own.lines(),
                make,
            )
            for name, own, make in trials
        ]
        self._run(jobs, fill)
        for (name, options, _), job in zip(trials, jobs, strict=True):
            path = self._command.results(job.inner)
            self.summaries.append({"folder": job.inner.as_posix(), **runs.read_summary(path)})
            self.curves[name].append(rows := runs.read_metrics(path))
            self._rows += [{self._kind: name, "seed": options.seed, **row} for row in rows]
        if self.several:
            self.root.write_metrics(self._rows)

    def run_at(
        self, inner: Path, title: str, flags: Sequence[str] | None, make: Callable[[], Trial]
    ) -> dict[str, Any]:
        """Returns the trial's summary."""
        self._run([_Job(inner, title, flags, make)], _one_by_one)
        return runs.read_summary(self._command.results(inner))

    def _inner(self, name: str, seed: int) -> Path:
        return file_names.of_trial(list(self.curves), name, seed) if self.several else Path()

    def _run(self, jobs: Sequence[_Job], fill: Fill) -> None:
        """A trial that is done is neither made nor run again."""
        command = self._command
        for job in jobs:
            print(job.title + (": done already" if command.is_done(job.inner) else ""), flush=True)
        if jobs := [job for job in jobs if not command.is_done(job.inner)]:
            gc.collect()  # frees the last trial's data; Keras models hold cycles
            fill([(job.make(), command.open(job.inner, job.flags)) for job in jobs])
        for job in jobs:
            command.mark_done(job.inner)

    def by_name(self) -> dict[str, list[dict[str, Any]]]:
        """Each name's summaries."""
        return {name: [s for s in self.summaries if s[self._kind] == name] for name in self.curves}
