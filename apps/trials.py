"""The folders and results of a command's trials: one for each compared name and each seed."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Protocol

from tfgda import plots
from tfgda.runs import RunFolder

from . import flag_values, reporting


class Trial(Protocol):
    options: Any
    rows: list[dict[str, Any]]

    def run(self, folder: RunFolder) -> dict[str, Any]: ...


class Trials:
    """Claims the top folder. A single trial fills it; of several, each gets its own within it.

    Args:
        options: of the whole command.
        kind: what is compared, such as "algorithm": the key of a summary and a column of metrics.
        names: of what is compared.
    """

    def __init__(self, options: Any, kind: str, names: Sequence[str]) -> None:
        self.root = RunFolder(options.output_dir, flag_values.lines(options))
        self.several = len(names) * options.seeds > 1
        self.summaries: list[dict[str, Any]] = []
        self.curves: dict[str, list[plots.Rows]] = {name: [] for name in names}
        self._kind = kind

    def run(self, name: str, trial: Trial) -> None:
        inner, folder, seed = Path(), self.root, trial.options.seed
        if self.several:
            inner = reporting.folder_name(list(self.curves), name, seed)
            folder = RunFolder(self.root.path / inner, flag_values.lines(trial.options))
        self.summaries.append({"folder": inner.as_posix(), **trial.run(folder)})
        self.curves[name].append(trial.rows)
        if self.several:
            rows = [{self._kind: name, "seed": seed, **row} for row in trial.rows]
            self.root.append_metrics(rows, list(rows[-1]))

    def by_name(self) -> dict[str, list[dict[str, Any]]]:
        """Each name's summaries."""
        return {name: [s for s in self.summaries if s[self._kind] == name] for name in self.curves}
