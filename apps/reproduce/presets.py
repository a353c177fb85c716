"""Reads a preset: a flag file of a training program, with more flags that describe a table."""

import contextlib
import csv
import dataclasses
import functools
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from absl import flags

from ..cli import FlagError
from ..experiments.program import CONTENDERS
from . import studies

FOLDER = Path(__file__).with_name("flag_files")
SIZES = ("reduced", "full")


class Case(NamedTuple):
    """One value on an axis of the table. A label 'A for B' means that A stands in for B."""

    label: str
    arguments: Sequence[str]

    @property
    def name(self) -> str:
        return self.label.partition(" for ")[0]

    @property
    def in_thesis(self) -> str:
        return self.label.rpartition(" for ")[2]


@dataclasses.dataclass(frozen=True)
class Preset:
    name: str
    title: str
    claim: str
    program: str
    arguments: Sequence[str]  # for every cell
    axes: dict[str, list[Case]]  # the last holds the contenders
    shown: Sequence[str]
    source: Sequence[str]  # of a run on the first data, which is then every cell's backbone


def names() -> list[str]:
    return sorted(path.stem for path in FOLDER.glob("[!_]*.flags"))


def spelled(name: str) -> str:
    return name.lower().replace(".", "_").replace("-", "_")


def _own_flags() -> flags.FlagValues:
    own = flags.FlagValues()
    for name in ("title", "program"):
        flags.DEFINE_string(name, "", name, flag_values=own)
    for name in ("claim", "case", "show", "source"):
        flags.DEFINE_multi_string(name, [], name, flag_values=own)
    return own


def read(name: str, size: str) -> Preset:
    """`name` is that of a preset, or the path of a file like one."""
    listed = spelled(name)
    path = FOLDER / f"{listed}.flags" if listed in names() else Path(name).expanduser()
    if not path.is_file():
        raise FlagError(f"There is no preset {name}. Use {', '.join([*names(), *studies.TITLES])}.")
    own, other = _own_flags(), tuple(f"--{one}=" for one in SIZES if one != size)
    try:
        with contextlib.chdir(path.parent):  # for the files that it includes
            lines = own.read_flags_from_files([f"--flagfile={path.name}"])
        chosen = [line.removeprefix(f"--{size}=") for line in lines if not line.startswith(other)]
        arguments = own([name, *chosen], known_only=True)[1:]
    except (flags.Error, UnicodeError) as error:
        raise FlagError(f"{path} is no preset: {error}. See those in {FOLDER}.") from error
    axes: dict[str, list[Case]] = {}
    for case in own.case:
        heading, *rest = case.split(" --")
        axis, _, label = heading.partition("=")
        axes.setdefault(axis, []).append(Case(label, [f"--{flag.strip()}" for flag in rest]))
    if own.program not in CONTENDERS or not axes or not own.show:
        raise FlagError(f"{path} needs --program, --case and --show, like those in {FOLDER}.")
    if own.source and "data" not in axes:
        raise FlagError(f"{path} has a --source but no data for it. Add a --case=data=LABEL.")
    claim = " ".join(own.claim)
    return Preset(path.stem, own.title, claim, own.program, arguments, axes, own.show, own.source)


@functools.cache
def _thesis() -> dict[tuple[str, ...], str]:
    with (FOLDER / "thesis.csv").open(encoding="utf-8", newline="") as file:
        return {tuple(row[:3]): row[3] for row in csv.reader(file)}


def in_thesis(preset: Preset, cases: Sequence[Case], measure: str) -> str:
    """What the thesis's text gives for a cell, if anything."""
    return _thesis().get((preset.name, "|".join(case.in_thesis for case in cases), measure), "")
