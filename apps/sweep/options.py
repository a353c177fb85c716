"""The flags of `tfgda-sweep`, and the checks of them that need no data."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from absl import flags

from ..cli import FlagError
from ..experiments import settings
from ..experiments.program import CONTENDERS, Program
from ..experiments.settings import Flags
from . import axes
from .axes import Axis

_DEFAULT_TRIALS, _MOST_POINTS = 20, 10_000
#: These decide which rows validate, or how a score is averaged, so points would not compare.
_FIXED = (
    *("seed", "seeds", "output_dir", "data", "test_data", "validation_clients"),
    *("validation_share", "test_share", "label_column", "client_column", "group_column"),
)


@dataclasses.dataclass(frozen=True)
class Options:
    vary: tuple[Axis, ...]
    trials: int | None  # None for a grid
    metric: str | None


class Sweep(NamedTuple):
    options: Options
    program: Program
    given: Flags  # the program's, without the contenders and the folder
    contenders: dict[str, Flags]  # each has a search of its own
    output_dir: Path

    def axes_of(self, contender: str) -> list[Axis]:
        own = self.contenders[contender]
        return [axis for axis in self.options.vary if settings.applies(axis.name, own)]

    def flags_at(self, contender: str, point: Mapping[str, str]) -> Flags:
        """An axis that the `point` lacks has its first value."""
        first = {axis.name: axis.values[0] for axis in self.axes_of(contender)}
        varied = {name: (value,) for name, value in {**first, **point}.items()}
        return {**self.contenders[contender], **varied}


def define() -> None:
    flags.DEFINE_multi_string(
        "vary",
        [],
        "A flag, or a part's setting such as adabest.beta, with values (NAME=a,b,c) or a range "
        "(NAME=LOW:HIGH or NAME=LOW:HIGH:log)",
    )
    flags.DEFINE_integer(
        "trials",
        None,
        "How many points Optuna tries for each algorithm or method. Unset: the whole grid, or "
        f"{_DEFAULT_TRIALS} if there is a range.",
        lower_bound=1,
        upper_bound=_MOST_POINTS,
    )
    flags.DEFINE_string(
        "metric", None, "Chooses the best point. Unset: val_accuracy, or val_mae for a regression."
    )


def _check_axes(vary: Sequence[Axis], program: Program, given: Flags) -> None:
    names = [axis.name for axis in vary]
    if not names:
        raise FlagError("There is nothing to search. Give --vary, as in --vary=batch_size=16,64.")
    for name in names:
        if name in _FIXED:
            raise FlagError(f"--{name} cannot vary: all points must be scored alike. Drop it.")
        if name not in program.flag_names and "." not in name:
            raise FlagError(
                f"tfgda-{program.name} has no --{name} to vary. Write a part's setting as in "
                f"adabest.beta, or see tfgda-{program.name} --helpshort."
            )
        if name in given or names.count(name) > 1:
            raise FlagError(f"--{name} is given twice, by --vary and otherwise. Keep one.")


def _rule_out_probes(sweep: Sweep) -> None:
    """A method that found its own rates would be tuned more than its rivals."""
    for contender, given in sweep.contenders.items():
        if any(axis.name.endswith("learning_rate") for axis in sweep.axes_of(contender)):
            continue
        if rate := sweep.program.read(sweep.flags_at(contender, {})).head_learning_rate:
            sweep.contenders[contender] = {**given, "head_learning_rate": (str(rate),)}


def read(arguments: Sequence[str]) -> Sweep:
    if not arguments or arguments[0] not in CONTENDERS:
        raise FlagError(f"Name the program first: tfgda-sweep {'|'.join(CONTENDERS)} --vary=...")
    texts, trials, metric = (flags.FLAGS[name].value for name in ("vary", "trials", "metric"))
    if metric is not None and not metric.startswith("val_"):
        raise FlagError("--metric must be of the validation data, such as val_accuracy.")
    program = Program(arguments[0])
    given, flag = program.parse(arguments[1:]), program.contender
    whole = {name for name in program.flag_names if flags.FLAGS[name].flag_type() == "int"}
    vary = tuple(axes.parse(text, whole) for text in texts or ())
    _check_axes(vary, program, given)
    for axis in vary:
        if axis.name == flag:  # the same as repeating the flag
            given[flag] = axis.values
    vary = tuple(axis for axis in vary if axis.name != flag)
    if trials is None and any(axis.is_range for axis in vary):
        trials = _DEFAULT_TRIALS
    if trials is None and math.prod(len(axis.values) for axis in vary) > _MOST_POINTS:
        raise FlagError(f"The grid has over {_MOST_POINTS:,} points. Give --trials to sample it.")

    first = {axis.name: axis.values[:1] for axis in vary if "." not in axis.name}
    own = program.read(given | first)
    given = {name: texts for name, texts in given.items() if name not in (flag, "output_dir")}
    contenders: dict[str, Flags] = {p.text: given | {flag: (p.text,)} for p in getattr(own, flag)}
    for axis in vary:
        settings.check_applies(axis.name, list(contenders.values()))
    sweep = Sweep(Options(vary, trials, metric), program, given, contenders, own.output_dir)
    if program.name == "finetune" and len(contenders) > 1:
        _rule_out_probes(sweep)
    return sweep
