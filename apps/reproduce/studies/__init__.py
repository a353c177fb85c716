"""Presets that are programs, since they tune, prune or compare with other libraries.

This file imports no Keras. Each study's module has a `run(request)` that returns an `Outcome`.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from absl import flags

from ... import cli, flag_values

TITLES = {
    "additive": "A neural additive model beside EBM, and its terms beside SHAP",
    "double_descent": "Double descent in minimum-norm regression, and ridge",
    "lottery": "Accuracy against sparsity: lottery tickets and other masks",
    "schedules": "Schedules, momentum and precision at 5%, 25% and 100% of a budget",
}
_ON_IMAGES = ("lottery", "schedules")
_SEEDS = {"additive": 5, "double_descent": 40, "lottery": 1, "schedules": 2}


class Request(NamedTuple):
    name: str
    is_full: bool
    data: str | None
    seeds: int
    output_dir: Path


class Outcome(NamedTuple):
    """The study has saved its pictures in the output folder."""

    method: str
    cells: list[list[str]]
    rows: list[dict[str, Any]]


def read(name: str, size: str, arguments: Sequence[str]) -> Request:
    own, is_full = flags.FlagValues(), size == "full"
    seeds = _SEEDS[name] * (3 if is_full else 1)
    flags.DEFINE_integer("seeds", seeds, "seeds", 1, flag_values.MOST_SEEDS, flag_values=own)
    flags.DEFINE_string("output_dir", f"runs/{name}_{size}", "folder", flag_values=own)
    if name in _ON_IMAGES:
        flags.DEFINE_string("data", "fashion_mnist", "data", flag_values=own)
    try:
        cli.refuse_words(own([name, *arguments])[1:])
    except flags.Error as error:
        known = ", ".join(f"--{flag}" for flag in own)
        raise cli.FlagError(f"{error}. {name} takes --size, {known}.") from error
    values = {"data": None} | own.flag_values_dict()
    if values["data"] is not None:
        flag_values.resolve_data(values, "an NPZ file or IDX files", flag_values.KERAS_IMAGES)
    return Request(name, is_full, values["data"], own.seeds, Path(own.output_dir).expanduser())
