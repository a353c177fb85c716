"""Finds finished runs, and groups those that differ only in their seeds."""

import collections
import contextlib
import csv
import dataclasses
import json
import os
import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tfgda import runs
from tfgda.errors import InputError, some
from tfgda.runs import identities
from tfgda_settings import dotted, records

_MOST_RUNS = 10_000
_KINDS = {"algorithm": "round", "method": "step"}
_NOT_RUNS = {"checkpoint", "tensorboard", "clients", "tuning", "folds"}


@dataclasses.dataclass(frozen=True)
class Run:
    path: Path
    summary: dict[str, Any]
    flags: dict[str, str]
    metrics: dict[str, np.ndarray]  # by column, with NaN where a row has no value
    defaults: dict[str, str]

    @property
    def kind(self) -> str:
        """What it compares: "algorithm" or "method"."""
        return next(kind for kind in _KINDS if kind in self.summary)

    @property
    def unit(self) -> str:
        return _KINDS[self.kind]

    @property
    def name(self) -> str:
        """Of the algorithm or method, and of any client that was left out."""
        parts = self.path.resolve().parts[-4:]
        left_out = parts[0] == "comparisons" and parts[1].startswith("without_")
        return str(self.summary[self.kind]) + (
            f" {parts[1].replace('_', ' ', 1)}" if left_out else ""
        )

    @property
    def is_being_extended(self) -> bool:
        """Then its summary is of a shorter run than its flags or its metrics are."""
        length = f"{self.unit}s"
        has_length = (self.path / "flags.txt").exists() and not self.summary.get("stopped")
        asked = int(self.flags.get(length, 0)) if has_length else 0
        reached = max(asked, self.metrics[self.unit][-1])
        return not self.summary["diverged"] and reached > self.summary[length]

    @property
    def is_of_fit(self) -> bool:
        """Whether a `fit` in Python wrote it, with a model and metrics of the user's own."""
        return _settings_of_fit(self.path) is not None

    @property
    def command_folder(self) -> Path:
        """The --output_dir that it was run with."""
        above = (one for one in (self.path, *self.path.parents) if (one / "run.json").exists())
        return next(above, self.path)

    def curve(self, metric: str) -> dict[int, float]:
        pairs = zip(self.metrics[self.unit], self.metrics.get(metric, ()), strict=False)
        return {int(at): value for at, value in pairs if np.isfinite(value)}

    @property
    def is_baseline(self) -> bool:
        """Trained alone or pooled, which sends nothing."""
        return self.path.resolve().parts[-3:-2] == ("comparisons",)

    def bytes_by_round(self) -> dict[int, float]:
        """Sent and received so far."""
        totals = np.cumsum(self.metrics["bytes_down"] + self.metrics["bytes_up"])
        return dict(zip(self.metrics[self.unit].astype(int), totals, strict=True))

    def client_accuracies(self) -> list[float]:
        for name in ("clients.csv", "client_mixes.csv"):
            if (self.path / name).exists():
                with (self.path / name).open(encoding="utf-8", newline="") as file:
                    return [float(r["accuracy"]) for r in csv.DictReader(file) if r.get("accuracy")]
        return []


@dataclasses.dataclass(frozen=True)
class Group:
    label: str
    runs: list[Run]
    settings: Mapping[str, Any] = dataclasses.field(default_factory=dict)  # that tell it apart

    @property
    def folders(self) -> str:
        return " ".join(dict.fromkeys(str(run.command_folder) for run in self.runs))

    def values(self, name: str) -> list[Any]:
        return [run.summary.get(name) for run in self.runs]


def _settings_of_fit(folder: Path) -> dict[str, str] | None:
    path = folder / records.RUN
    return records.read(path, None).get("settings") if path.exists() else None


def _flags(folder: Path) -> dict[str, str]:
    """Those that make a setting. Baselines have none of their own, but their command's."""
    if (of_fit := _settings_of_fit(folder)) is not None:
        return of_fit
    path = next(filter(Path.exists, (one / "flags.txt" for one in (folder, *folder.parents))))
    values = collections.defaultdict(list)
    for line in path.read_text(encoding="utf-8").splitlines():
        name, _, value = line.removeprefix("--").partition("=")
        values[name].append(value)
    free = ("seed", "seeds", *identities.FREE_TO_CHANGE)
    return {name: " ".join(texts) for name, texts in values.items() if name not in free}


def _defaults(folder: Path, summary: dict[str, Any]) -> dict[str, str]:
    """Those of its algorithm or method, which tell runs of unlike releases apart."""
    paths = (one / records.RUN for one in (folder, *folder.parents))
    if (path := next(filter(Path.exists, paths), None)) is None or _settings_of_fit(folder):
        return {}
    kind, program = ("method", "finetune") if "method" in summary else ("algorithm", "federate")
    prefix = f"{dotted.part_name(str(summary[kind]))}."
    saved = records.read(path, program)["defaults"]
    given = re.findall(r"(\w+)=", str(summary[kind]))
    return {
        name: str(value)
        for name, value in saved.items()
        if name.startswith(prefix) and name.removeprefix(prefix) not in given
    }


def read_run(folder: Path) -> Run | None:
    """None for a folder that only gathers runs, is unfinished, or is another program's."""
    try:
        content = json.loads((folder / "summary.json").read_bytes())
        if not isinstance(content, dict) or "format_version" not in content:
            return None
        if content["format_version"] > runs.FORMAT_VERSION:
            raise InputError(f"{folder} was written by a newer tfgda. Upgrade to read it.")
        if "seed" not in content or not content.keys() & _KINDS:
            return None
        rows = runs.read_metrics(folder)
        names = {name for row in rows for name, v in row.items() if isinstance(v, int | float)}
        columns = {name: np.array([row.get(name, np.nan) for row in rows], float) for name in names}
        run = Run(
            folder, content, _flags(folder.resolve()), columns, _defaults(folder.resolve(), content)
        )
        if run.is_being_extended:
            warnings.warn(f"{folder} is not finished, and is left out.", stacklevel=2)
            return None
    except InputError:
        raise
    except (ValueError, TypeError, KeyError, StopIteration, FileNotFoundError) as error:
        raise InputError(
            f"The summary.json, metrics.csv or flags.txt of {folder} is missing or damaged. "
            "Restore it, or leave that folder out."
        ) from error
    return run


def _in_the_order_given(folder: Path, inner: list[str]) -> list[str]:
    """As the job listed its algorithms or methods."""
    with contextlib.suppress(ValueError, KeyError, TypeError, AttributeError):  # `read_run` tells
        first = [run["folder"].partition("/")[0] for run in runs.summaries_in(folder)]
        return list(dict.fromkeys([*(name for name in first if name in inner), *inner]))
    return inner


def _folders(roots: Sequence[Path]) -> Iterator[Path]:
    seen: set[Path] = set()
    for root in roots:
        for top, inner, names in os.walk(root):
            is_ours = {"flags.txt", records.RUN, records.EXPERIMENT} & {*names}
            inner[:] = sorted(set(inner) - _NOT_RUNS if is_ours else inner)
            if inner and {records.RUN, "summary.json"} <= {*names}:
                inner[:] = _in_the_order_given(Path(top), inner)
            if (resolved := Path(top).resolve()) in seen:
                continue
            seen.add(resolved)
            if "summary.json" in names:
                yield Path(top)
            elif {"flags.txt", "split.npz"} <= {*names} or _settings_of_fit(Path(top)):
                warnings.warn(f"{top} is not finished, and is left out.", stacklevel=2)


def find(roots: Sequence[Path]) -> list[Run]:
    folders = list(_folders(roots))
    if len(folders) > _MOST_RUNS:
        raise InputError(f"There are over {_MOST_RUNS:,} runs. Name fewer folders.")
    found = [run for run in map(read_run, folders) if run]
    if not found:
        raise InputError(
            f"There is no finished run in {some(list(map(str, roots)))}. Give the --output_dir "
            "of one; for a run on separate machines, the server's."
        )
    return found


def _short(values: set[str | None], value: str) -> str:
    """A path's last part, if that tells it from the other `values`."""
    names = {Path(one).name for one in values if one}
    return Path(value).name if len(names) == len(values - {None}) else value


def _folders_apart(alike: Sequence[Run]) -> Sequence[Path | None]:
    """A seed that was run twice is no second sample, so folders tell such runs apart."""
    # A `fit` does not know how its clients were dealt, but its user may have a folder for each way.
    above = [run.path.parent if run.is_of_fit else run.command_folder for run in alike]
    # An unseeded run is a sample of its own.
    seeds = [run.path if run.summary["seed"] is None else run.summary["seed"] for run in alike]
    for folders in ([None] * len(alike), above):
        if len({*zip(folders, seeds, strict=True)}) == len(alike):
            return folders
    return [run.command_folder for run in alike]


def by_setting(found: Sequence[Run]) -> list[Group]:
    """Takes runs of one kind. Each label has the flags in which the groups differ."""
    kind, by_default = found[0].kind, collections.defaultdict(set)
    for name, value in (item for run in found for item in run.defaults.items()):
        by_default[name].add(value)
    unlike = {name for name, own in by_default.items() if len(own) > 1}
    found = [
        dataclasses.replace(
            run,
            flags=run.flags | {n: run.defaults[n] for n in sorted(unlike & run.defaults.keys())},
        )
        for run in found
    ]
    keys = [(run.name, *sorted(f for f in run.flags.items() if f[0] != kind)) for run in found]
    grouped: dict[tuple[Any, ...], list[Run]] = collections.defaultdict(list)
    alike = collections.defaultdict(list)
    for key, run in zip(keys, found, strict=True):
        alike[key].append(run)
    for key, own in alike.items():
        for folder, run in zip(_folders_apart(own), own, strict=True):
            grouped[key, folder].append(run)
    names = dict.fromkeys(name for run in found for name in run.flags if name != kind)
    values = {name: {run.flags.get(name) for run in found} for name in names}
    groups = []
    for (_, folder), own in grouped.items():
        first = own[0]
        apart = {
            name: _short(values[name], text) if name in identities.PATHS else text
            for name, text in first.flags.items()
            if len(values.get(name, ())) > 1
        }
        words = [*map("=".join, apart.items()), *([f"(in {folder})"] if folder else [])]
        groups.append(Group(" ".join([first.name, *words]), own, apart))
    return groups


def tested_on_other_rows(groups: Sequence[Group]) -> bool:
    """Whether settings on one data set were scored on other rows of it, as under privacy."""
    seen = collections.defaultdict(set)
    for run in (group.runs[0] for group in groups):
        if (run.path / "flags.txt").exists() and (run.path / "split.npz").exists():
            seen[run.flags.get("data")].add(runs.rows_of(run.path, "test"))
    return any(len(splits) > 1 for splits in seen.values())
