"""The folder in which a run leaves its results."""

import csv
import functools
import importlib.metadata
import json
import math
import platform
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np

from tfgda import files
from tfgda.errors import InputError
from tfgda.runs.metric_names import stable

FORMAT_VERSION = 2
DEPLOYMENT, INVITATIONS = "deployment", "invitations"
_OF_A_RUN = ("flags.txt", "run.json")


def check_unused(path: Path) -> None:
    # What a run leaves if it is killed as it claims the folder.
    traces: tuple[str, ...] = files.LOCK, files.PARTIAL
    if (path / DEPLOYMENT).is_dir():  # a server's, before its sites have told it of their data
        traces += DEPLOYMENT, INVITATIONS
    if path.exists() and (
        not path.is_dir() or any(not inner.name.startswith(traces) for inner in path.iterdir())
    ):
        content = "another run" if any((path / n).exists() for n in _OF_A_RUN) else "other data"
        raise InputError(f"{path} already holds {content}. Choose a new --output_dir.")


@functools.cache
def versions() -> dict[str, str]:
    packages = ("tfgda", "keras", keras.config.backend(), "federated-language", "numpy")
    found = {name: importlib.metadata.distributions(name=name) for name in packages}
    return {"python": platform.python_version()} | {
        name: next((one.version for one in own), "unknown") for name, own in found.items()
    }


def device() -> dict[str, str]:
    """For the summary of a run in plain `model.fit`."""
    kind = keras.distribution.list_devices()[0].partition(":")[0]
    return {"backend": keras.config.backend(), "device": kind.upper()}


def best_of(summaries: Sequence[Mapping[str, Any]]) -> Mapping[str, Any]:
    """The run with the best validation accuracy, C-index or error, or else the first."""

    def merit(run: Mapping[str, Any]) -> float:
        return run.get("val_accuracy") or run.get("val_c_index") or -(run.get("val_mae") or 0)

    return max(summaries, key=merit)


def _without_nan(value: Any) -> Any:
    """JSON has no NaN."""
    if isinstance(value, Mapping):
        return {key: _without_nan(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_without_nan(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def write_table(path: Path, rows: Sequence[Mapping[str, Any]], columns: Sequence[str] = ()) -> None:
    """A CSV file, by default with every column that a row has."""
    with files.replacing(path) as partial, partial.open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, columns or list({name: 0 for row in rows for name in row}))
        writer.writeheader()
        writer.writerows(rows)


def _number(text: str) -> Any:
    try:
        return int(text) if text.isdecimal() else float(text)
    except ValueError:
        return text


def read_metrics(folder: Path) -> list[dict[str, Any]]:
    with (folder / "metrics.csv").open(encoding="utf-8", newline="") as file:
        return [
            {n: _number(text) for n, text in row.items() if text} for row in csv.DictReader(file)
        ]


def read_summary(folder: Path) -> dict[str, Any]:
    """What was given to `write_summary`."""
    summary = json.loads((folder / "summary.json").read_bytes())
    return {name: v for name, v in summary.items() if name not in ("format_version", "versions")}


def summaries_in(folder: Path) -> list[dict[str, Any]]:
    """Of each run of a finished job, with its own "folder"."""
    summary = read_summary(folder)
    return summary.get("runs", [summary | {"folder": "."}])


def model_file(run: Path) -> Path:
    """Of a folder with several runs, that of the best by validation."""
    if run.is_file() or (run / "model.keras").exists():
        return run if run.is_file() else run / "model.keras"
    try:
        best = best_of(json.loads((run / "summary.json").read_bytes())["runs"])
    except (OSError, ValueError, KeyError) as error:
        if (run / "checkpoint").exists() and not (run / "summary.json").exists():
            raise InputError(f"{run} is not finished. Repeat its command to resume it.") from error
        inner = next(run.glob("*/**/model.keras"), None)
        remedy = f"one of its runs, such as {inner.parent}" if inner else "a folder that has one"
        raise InputError(f"{run} has no model.keras. Give {remedy}.") from error
    reason = "the best by validation" if "val_loss" in best else "the first run"
    print(f"Using {best['folder']}, {reason}.", file=sys.stderr)
    return run / best["folder"] / "model.keras"


def notes_on_size(path: Path) -> list[str]:
    size = sum(file.stat().st_size for file in path.glob("**/checkpoint/*"))
    remedy = "Delete the folders named checkpoint unless you extend the runs."
    return [f"The checkpoints take {size / 1e6:,.0f} MB. {remedy}"] * (size > 1e8)


def rows_of(folder: Path, split: str) -> bytes:
    """Equal for two runs that have the same rows in this split."""
    with np.load(folder / "split.npz") as saved:
        return np.sort(saved[f"{split}_rows"]).tobytes()


class RunFolder:
    """Creates the folder, and writes any flags that repeat the run.

    The folder must be unused, unless the caller has claimed it in order to `resume`.
    """

    def __init__(self, path: Path, flags: Sequence[str] | None, *, resume: bool = False) -> None:
        self.path, self.checkpoints = path, path / "checkpoint"
        self._columns: Sequence[str] = ()
        self._written = 0
        if not resume:
            check_unused(path)
        path.mkdir(parents=True, exist_ok=True)
        if flags is not None:
            # Exclusive: of two runs that start together, one fails here.
            (path / "flags.txt").touch(exist_ok=resume)
            files.write_text(path / "flags.txt", "".join(f"{flag}\n" for flag in flags))

    def write_metrics(self, rows: Sequence[Mapping[str, Any]], columns: Sequence[str] = ()) -> None:
        write_table(self.path / "metrics.csv", rows, columns)

    def extend_metrics(
        self, rows: Sequence[Mapping[str, Any]], columns: Callable[[], Sequence[str]]
    ) -> None:
        """Takes all rows so far. It adds the new ones to the file, unless they have new columns."""
        new = rows[self._written :]
        if self._written and all(row.keys() <= set(self._columns) for row in new):
            self.append_metrics(new, self._columns)
        else:
            self._columns = columns()
            self.write_metrics(rows, self._columns)
        self._written = len(rows)

    def append_metrics(self, rows: Iterable[Mapping[str, Any]], columns: Sequence[str]) -> None:
        """The first call's `columns` are the header. A value that a row lacks stays empty."""
        with (self.path / "metrics.csv").open("a", encoding="utf-8", newline="") as file:
            writer = csv.DictWriter(file, self._columns or columns)
            if not self._columns:
                writer.writeheader()
                self._columns = columns
            writer.writerows(rows)

    def write_summary(self, summary: Mapping[str, Any]) -> None:
        content = {"format_version": FORMAT_VERSION, **stable(summary), "versions": versions()}
        text = json.dumps(_without_nan(content), indent=2)
        files.write_text(self.path / "summary.json", f"{text}\n")
