"""The folders and results of a command's trials: one for each compared name and each seed."""

import gc
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Protocol

from tfgda import plots, runs

from . import flag_values, reporting
from .resuming import Command


class Trial(Protocol):
    def run(self, folder: runs.RunFolder) -> dict[str, Any]: ...


class Trials:
    """A single trial fills the top folder; of several, each gets its own within it.

    Args:
        command: holds the top folder, and knows which trials are done.
        kind: what is compared, such as "algorithm": the key of a summary and a column of metrics.
        names: of what is compared.
    """

    def __init__(self, command: Command, kind: str, names: Sequence[str]) -> None:
        self.root = command.root
        self.several = len(names) * command.options.seeds > 1
        self.summaries: list[dict[str, Any]] = []
        self.curves: dict[str, list[plots.Rows]] = {name: [] for name in names}
        self._command, self._kind = command, kind
        self._rows: list[dict[str, Any]] = []

    def run(self, name: str, options: Any, make: Callable[[], Trial]) -> None:
        seed = options.seed
        inner = reporting.folder_name(list(self.curves), name, seed) if self.several else Path()
        summary = self.run_at(inner, f"{name}, seed {seed}", flag_values.lines(options), make)
        self.summaries.append({"folder": inner.as_posix(), **summary})
        self.curves[name].append(rows := runs.read_metrics(self.root.path / inner))
        if self.several:
            self._rows += [{self._kind: name, "seed": seed, **row} for row in rows]
            self.root.write_metrics(self._rows)

    def run_at(
        self, inner: Path, title: str, flags: Sequence[str] | None, make: Callable[[], Trial]
    ) -> dict[str, Any]:
        """Returns the trial's summary. One that is done is neither made nor run again."""
        path = self.root.path / inner
        if self._command.is_done(inner):
            print(f"{title}: done already", flush=True)
        else:
            print(title, flush=True)
            gc.collect()  # frees the last trial's data and programs; Keras models hold cycles
            make().run(runs.RunFolder(path, flags, resume=True))
            self._command.mark_done(inner)
        return runs.read_summary(path)

    def by_name(self) -> dict[str, list[dict[str, Any]]]:
        """Each name's summaries."""
        return {name: [s for s in self.summaries if s[self._kind] == name] for name in self.curves}
