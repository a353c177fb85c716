"""Reads a preset: a flag file of a training program, with more flags that describe a table."""

import contextlib
import csv
import dataclasses
import functools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from absl import flags

from tfgda_settings.declaring import Settings
from tfgda_settings.errors import InputError
from tfgda_settings.federate import Federate
from tfgda_settings.finetune import Finetune
from tfgda_settings.flag_lines import parse
from tfgda_settings.training import Training

FOLDER = Path(__file__).with_name("flag_files")
SIZES = ("reduced", "full")
#: Presets that are programs, since they tune, prune or compare with other libraries.
STUDIES = {
    "additive": "A neural additive model beside EBM, and its terms beside SHAP",
    "double_descent": "Double descent in minimum-norm regression, and ridge",
    "lottery": "Accuracy against sparsity: lottery tickets and other masks",
    "schedules": "Schedules, momentum and precision at 5%, 25% and 100% of a budget",
}


class Case(NamedTuple):
    """One value on an axis of the table. A label 'A for B' means that A stands in for B."""

    label: str
    settings: Mapping[str, Any]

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
    kind: type[Training]
    settings: Mapping[str, Any]  # for every cell
    axes: dict[str, list[Case]]  # the last holds the contenders
    shown: Sequence[str]
    source: Mapping[str, Any]  # of a run on the first data, which is then every cell's backbone


def names() -> list[str]:
    return sorted(path.stem for path in FOLDER.glob("[!_]*.flags"))


def titles() -> dict[str, str]:
    """Of all presets, by name."""
    return dict(sorted(({name: read(name, "full").title for name in names()} | STUDIES).items()))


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
        raise InputError(f"There is no preset {name}. Use {', '.join([*names(), *STUDIES])}.")
    own, other = _own_flags(), tuple(f"--{one}=" for one in SIZES if one != size)
    try:
        with contextlib.chdir(path.parent):  # for the files that it includes
            lines = own.read_flags_from_files([f"--flagfile={path.name}"])
        chosen = [line.removeprefix(f"--{size}=") for line in lines if not line.startswith(other)]
        arguments = own([name, *chosen], known_only=True)[1:]
    except (flags.Error, UnicodeError) as error:
        raise InputError(f"{path} is no preset: {error}. See those in {FOLDER}.") from error
    kinds: dict[str, type[Training]] = {"federate": Federate, "finetune": Finetune}
    if own.program not in kinds or not own.case or not own.show:
        raise InputError(f"{path} needs --program, --case and --show, like those in {FOLDER}.")
    kind, axes = kinds[own.program], dict[str, list[Case]]()

    def settings(lines: Sequence[str]) -> dict[str, Any]:
        return kind.converted(parse(kind, lines))

    for case in own.case:
        heading, *rest = case.split(" --")
        axis, _, label = heading.partition("=")
        axes.setdefault(axis, []).append(
            Case(label, settings([f"--{one.strip()}" for one in rest]))
        )
    if own.source and "data" not in axes:
        raise InputError(f"{path} has a --source but no data for it. Add a --case=data=LABEL.")
    common, claim = settings(arguments), " ".join(own.claim)
    return Preset(path.stem, own.title, claim, kind, common, axes, own.show, settings(own.source))


def settings_of(name: str) -> type[Settings]:
    """Those that may be given with the preset. A study takes a few of a federation's."""
    return Federate if spelled(name) in STUDIES else read(name, "full").kind


@functools.cache
def _thesis() -> dict[tuple[str, ...], str]:
    with (FOLDER / "thesis.csv").open(encoding="utf-8", newline="") as file:
        return {tuple(row[:3]): row[3] for row in csv.reader(file)}


def in_thesis(preset: Preset, cases: Sequence[Case], measure: str) -> str:
    """What the thesis's text gives for a cell, if anything."""
    return _thesis().get((preset.name, "|".join(case.in_thesis for case in cases), measure), "")
