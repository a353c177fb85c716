"""The folder in which a run leaves its results."""

import csv
import importlib.metadata
import json
import math
import platform
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import keras

from tfgda.errors import InputError

FORMAT_VERSION = 1


def check_unused(path: Path) -> None:
    if path.exists() and (not path.is_dir() or any(path.iterdir())):
        content = "another run" if (path / "flags.txt").exists() else "other data"
        raise InputError(f"{path} already holds {content}. Choose a new --output_dir.")


def versions() -> dict[str, str]:
    packages = ("tfgda", "keras", keras.config.backend(), "federated-language", "numpy")
    installed = {d.name.replace("_", "-"): d.version for d in importlib.metadata.distributions()}
    return {"python": platform.python_version()} | {
        p: installed.get(p, "unknown") for p in packages
    }


def best_of(summaries: Sequence[Mapping[str, Any]]) -> Mapping[str, Any]:
    """The run with the best validation accuracy, or the first if they had no validation."""
    return max(summaries, key=lambda summary: summary.get("val_accuracy") or 0)


def _without_nan(value: Any) -> Any:
    """JSON has no NaN."""
    if isinstance(value, Mapping):
        return {key: _without_nan(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_without_nan(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


class RunFolder:
    """Creates the folder and claims it, by writing the flags that repeat the run."""

    def __init__(self, path: Path, flags: Sequence[str]) -> None:
        check_unused(path)
        self.path = path
        self._columns: Sequence[str] = ()
        path.mkdir(parents=True, exist_ok=True)
        # Exclusive: of two runs that start together, one fails here.
        with (path / "flags.txt").open("x", encoding="utf-8") as file:
            file.writelines(f"{flag}\n" for flag in flags)

    def append_metrics(self, rows: Iterable[Mapping[str, Any]], columns: Sequence[str]) -> None:
        """The first call's `columns` are the header. A value that a row lacks stays empty."""
        with (self.path / "metrics.csv").open("a", encoding="utf-8", newline="") as file:
            writer = csv.DictWriter(file, self._columns or columns)
            if not self._columns:
                writer.writeheader()
                self._columns = columns
            writer.writerows(rows)

    def write_summary(self, summary: Mapping[str, Any]) -> None:
        content = {"format_version": FORMAT_VERSION, **summary, "versions": versions()}
        text = json.dumps(_without_nan(content), indent=2)
        (self.path / "summary.json").write_text(f"{text}\n", encoding="utf-8")
