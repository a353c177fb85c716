"""The cells of a preset that the user chooses, and their settings."""

import itertools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from federated.experiment.job import federate
from tfgda import finetune
from tfgda.errors import InputError
from tfgda.runs import jobs
from tfgda.searches.experiment import Experiment
from tfgda_settings.presets import Case, Preset

Given = Mapping[str, Any]

#: Axes whose cases each need the setting of that name, from the preset or from the user.
_INPUTS = ("data", "backbone")
_OTHER_LENGTH = {
    "steps": "epochs",
    "epochs": "steps",
    "local_steps": "local_epochs",
    "local_epochs": "local_steps",
}


class Cell(NamedTuple):
    cases: tuple[Case, ...]
    settings: Given
    lacks: list[str]  # the names of inputs for which no path is known
    chosen: bool  # by --only


class Plan(NamedTuple):
    preset: Preset
    size: str
    experiment: Experiment
    given: Given  # the user's settings
    cells: list[Cell]
    source: Given | None
    output_dir: Path


def _check_labels(flag: str, labels: Sequence[str], cases: Sequence[Case]) -> None:
    known = list(dict.fromkeys(case.name for case in cases))
    for label in labels:
        if label.casefold() not in map(str.casefold, known):
            raise InputError(
                f"--{flag}: this preset and size has no {label}. Use {', '.join(known)}."
            )


def _chosen(preset: Preset, labels: Sequence[str], given: Given) -> dict[str, list[Case]]:
    _check_labels("only", labels, [case for own in preset.axes.values() for case in own])
    only, axes = {label.casefold() for label in labels}, {}
    for axis, cases in preset.axes.items():
        axes[axis] = [case for case in cases if case.name.casefold() in only] or cases
        if axis in given and len(axes[axis]) > 1:
            names = [case.name for case in axes[axis]]
            other = f", or give --path={names[0]}=PATH for each" if axis in _INPUTS else ""
            raise InputError(
                f"--{axis} could mean any of {', '.join(names)}. Choose one with --only{other}."
            )
    return axes


def _merged(layers: Sequence[Given]) -> Given:
    """Later layers win."""
    merged: dict[str, Any] = {}
    for name, value in (item for layer in layers for item in layer.items()):
        merged.pop(_OTHER_LENGTH.get(name, name), None)
        merged[name] = value
    return merged


def of(preset: Preset, size: str, only: Sequence[str], paths: Given, settings: Given) -> Plan:
    kind = preset.kind
    experiment = Experiment(jobs.of(federate if kind.name == "federate" else finetune))
    given = kind.converted(settings)
    folder = given.pop("output_dir", f"runs/{preset.name}_{size}")
    _check_labels("path", list(paths), [c for axis in _INPUTS for c in preset.axes.get(axis, ())])
    paths = {label.casefold(): path for label, path in paths.items()}

    def layer(axis: str, case: Case) -> Given:
        path = paths.get(case.name.casefold()) if axis in _INPUTS else None
        return {**case.settings, **kind.converted({axis: path} if path else {})}

    axes, cells = _chosen(preset, only, given), []
    compared = any(kind.contender in case.settings for case in [*axes.values()][-1])
    if len(given.get(kind.contender, ())) > (0 if compared else 1):
        raise InputError(
            f"The preset decides what is compared. Drop --{kind.contender}, and change a "
            "setting as in --adabest.beta=0.9, or use tfgda-table."
        )
    for cases in itertools.product(*preset.axes.values()):
        own = _merged([preset.settings, *map(layer, axes, cases), given])
        lacks = [c.name for a, c in zip(axes, cases, strict=True) if a in _INPUTS and a not in own]
        chosen = all(case in axes[axis] for axis, case in zip(axes, cases, strict=True))
        cells.append(Cell(cases, own, lacks, chosen))
        if chosen and not lacks:
            experiment.read(own)
    if all(cell.lacks for cell in cells if cell.chosen):
        name = next(cell for cell in cells if cell.chosen).lacks[0]
        raise InputError(
            f"{preset.name} needs {name}, which it cannot fetch. Give --path={name}=PATH."
        )
    source = None
    if preset.source:
        inputs = [layer(axis, preset.axes[axis][0]) for axis in _INPUTS if axis in preset.axes]
        first_only = axes["data"] == preset.axes["data"][:1]
        passed = {name: value for name, value in given.items() if name != "data" or first_only}
        source = _merged([preset.settings, *inputs, preset.source, passed, {"seeds": 1}])
        experiment.read(source)
    return Plan(preset, size, experiment, given, cells, source, Path(folder).expanduser())
