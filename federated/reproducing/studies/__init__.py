"""Presets that are programs. Each one's module has a `run(request)` that returns an `Outcome`."""

import importlib
import textwrap
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from tfgda.errors import InputError, check_count
from tfgda.reports import page
from tfgda.reports.results import Results
from tfgda.searches import experiment
from tfgda_settings.presets import STUDIES
from tfgda_settings.values import KERAS_IMAGES, MOST_SEEDS, Values

_ON_IMAGES = ("lottery", "schedules")
_SEEDS = {"additive": 5, "double_descent": 40, "lottery": 1, "schedules": 2}


class Request(NamedTuple):
    is_full: bool
    data: str | None
    seeds: int
    output_dir: Path  # for its pictures


class Outcome(NamedTuple):
    method: str
    cells: list[list[str]]
    rows: list[dict[str, Any]]


def _settings(name: str, size: str, given: Mapping[str, Any]) -> Values:
    values = Values(
        seeds=_SEEDS[name] * (3 if size == "full" else 1), output_dir=f"runs/{name}_{size}"
    )
    values |= {"data": "fashion_mnist"} if name in _ON_IMAGES else {}
    for unknown in given.keys() - values.keys():
        known = ", ".join(f"--{setting}" for setting in values)
        raise InputError(f"{name} has no --{unknown}. It takes --size, {known}.")
    values |= given
    values.setdefault("data", None)
    values.resolve_data("an NPZ file or IDX files", KERAS_IMAGES)
    check_count("--seeds", values["seeds"], 1, MOST_SEEDS)
    return values


def run(name: str, size: str, given: Mapping[str, Any]) -> Results:
    values, study = _settings(name, size, given), importlib.import_module(f".{name}", __package__)
    path = Path(values["output_dir"]).expanduser()
    print(STUDIES[name], flush=True)
    identity = {"the preset": name, "--size": size} | {
        f"--{n}": str(values[n]) for n in ("data", "seeds")
    }
    with experiment.claimed(path, identity):
        (folder := path / "pictures").mkdir(exist_ok=True)
        try:
            outcome = study.run(Request(size == "full", values["data"], values["seeds"], folder))
        finally:
            if not any(folder.iterdir()):
                folder.rmdir()
        notes, pictures = (
            [textwrap.fill(outcome.method, 100), page.NOTE],
            sorted(folder.glob("[!.]*.png")),
        )
        results = Results(
            path, [outcome.cells], notes, rows=outcome.rows, sections=[], pictures=pictures
        )
        results._save(STUDIES[name])
    return results
