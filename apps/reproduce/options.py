"""The flags of `tfgda-reproduce`, and the cells of the preset that they choose."""

import dataclasses
import itertools
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from absl import flags

from .. import flag_values
from ..cli import FlagError
from ..experiments.program import Program
from ..experiments.settings import Flags
from . import presets, studies
from .presets import Case, Preset

#: Axes whose cases each need the flag of that name, from the preset or from the user.
_INPUTS = ("data", "backbone")
_OTHER_LENGTH = {
    "steps": "epochs",
    "epochs": "steps",
    "local_steps": "local_epochs",
    "local_epochs": "local_steps",
}


@dataclasses.dataclass(frozen=True)
class Options:
    size: str
    only: tuple[str, ...]
    path: tuple[str, ...]
    estimate: bool


class Cell(NamedTuple):
    cases: tuple[Case, ...]
    flags: Flags
    lacks: list[str]  # the names of inputs for which no path is known
    chosen: bool  # by --only


class Plan(NamedTuple):
    options: Options
    preset: Preset
    program: Program
    given: Flags  # the user's flags of the program
    cells: list[Cell]
    source: Flags | None
    output_dir: Path


def define() -> None:
    flags.DEFINE_enum("size", "reduced", presets.SIZES, "For a laptop, or as in the thesis.")
    flags.DEFINE_multi_string("only", [], "A label, such as CIFAR-10, to keep of its kind")
    flags.DEFINE_multi_string("path", [], "Where data or a backbone is, as in EMNIST=~/emnist")
    flags.DEFINE_bool("estimate", False, "Only say how long it would take.")


def _list_presets() -> None:
    titles = {name: presets.read(name, "full").title for name in presets.names()} | studies.TITLES
    for name in sorted(titles):
        print(f"{name:17}{titles[name]}")
    print("\nRun one with: tfgda-reproduce NAME")
    sys.exit()


def _check_labels(flag: str, labels: Sequence[str], cases: Sequence[Case]) -> None:
    known = list(dict.fromkeys(case.name for case in cases))
    for label in labels:
        if label.casefold() not in map(str.casefold, known):
            raise FlagError(
                f"--{flag}: this preset and size has no {label}. Use {', '.join(known)}."
            )


def _chosen(preset: Preset, options: Options, given: Flags) -> dict[str, list[Case]]:
    _check_labels("only", options.only, [case for own in preset.axes.values() for case in own])
    only, axes = {label.casefold() for label in options.only}, {}
    for axis, cases in preset.axes.items():
        axes[axis] = [case for case in cases if case.name.casefold() in only] or cases
        if axis in given and len(axes[axis]) > 1:
            names = [case.name for case in axes[axis]]
            other = f", or give --path={names[0]}=PATH for each" if axis in _INPUTS else ""
            raise FlagError(
                f"--{axis} could mean any of {', '.join(names)}. Choose one with --only{other}."
            )
    return axes


def _paths(preset: Preset, options: Options) -> dict[str, str]:
    pairs = [text.partition("=")[::2] for text in options.path]
    if not all(path for _, path in pairs):
        raise FlagError("Write --path as LABEL=PATH, such as --path=CIFAR-10=cifar10.npz.")
    inputs = [case for axis in _INPUTS for case in preset.axes.get(axis, ())]
    _check_labels("path", [label for label, _ in pairs], inputs)
    return {label.casefold(): path for label, path in pairs}


def _parse(program: Program, arguments: Sequence[str]) -> dict[str, tuple[str, ...]]:
    """Also takes settings of parts, such as --adabest.beta=0.9."""
    pairs = {one: one.removeprefix("--").partition("=") for one in arguments}
    dotted = {one: pair for one, pair in pairs.items() if one[:2] == "--" and "." in pair[0]}
    plain = program.parse([one for one in arguments if one not in dotted])
    return plain | {name: (value,) for name, _, value in dotted.values()}


def _merged(layers: Sequence[Flags]) -> Flags:
    """Later layers win."""
    merged: dict[str, tuple[str, ...]] = {}
    for name, texts in (item for layer in layers for item in layer.items()):
        merged.pop(_OTHER_LENGTH.get(name, name), None)
        merged[name] = texts
    return merged


def read(arguments: Sequence[str]) -> Plan | studies.Request:
    if not arguments:
        _list_presets()
    options = Options(**flag_values.read(Options))
    if (name := presets.spelled(arguments[0])) in studies.TITLES:
        for flag in filter(vars(options).get, ("only", "path", "estimate")):
            raise FlagError(f"--{flag} has no effect on {name}, which is one program. Drop it.")
        return studies.read(name, options.size, arguments[1:])
    preset = presets.read(arguments[0], options.size)
    program = Program(preset.program)
    given = _parse(program, arguments[1:])
    folder = given.pop("output_dir", [f"runs/{preset.name}_{options.size}"])[0]
    paths, common = _paths(preset, options), _parse(program, preset.arguments)

    def layer(axis: str, case: Case) -> Flags:
        path = paths.get(case.name.casefold()) if axis in _INPUTS else None
        return _parse(program, case.arguments) | ({axis: (path,)} if path else {})

    axes, cells = _chosen(preset, options, given), []
    compared = [_parse(program, case.arguments) for case in [*axes.values()][-1]]
    if len(given.get(program.contender, ())) > 1 or (
        program.contender in given and any(program.contender in own for own in compared)
    ):
        raise FlagError(
            f"The preset decides what is compared. Drop --{program.contender}, and change a "
            "setting as in --adabest.beta=0.9, or use tfgda-sweep."
        )
    for cases in itertools.product(*preset.axes.values()):
        own = _merged([common, *map(layer, axes, cases), given])
        lacks = [c.name for a, c in zip(axes, cases, strict=True) if a in _INPUTS and a not in own]
        chosen = all(case in axes[axis] for axis, case in zip(axes, cases, strict=True))
        cells.append(Cell(cases, own, lacks, chosen))
        if chosen and not lacks:
            program.read(own)
    if all(cell.lacks for cell in cells if cell.chosen):
        name = next(cell for cell in cells if cell.chosen).lacks[0]
        raise FlagError(
            f"{preset.name} needs {name}, which it cannot fetch. Give --path={name}=PATH."
        )
    source = None
    if preset.source:
        inputs = [layer(axis, preset.axes[axis][0]) for axis in _INPUTS if axis in preset.axes]
        first_only = axes["data"] == preset.axes["data"][:1]
        passed = {name: texts for name, texts in given.items() if name != "data" or first_only}
        source = _merged(
            [common, *inputs, _parse(program, preset.source), passed, {"seeds": ("1",)}]
        )
        program.read(source)
    return Plan(options, preset, program, given, cells, source, Path(folder).expanduser())
