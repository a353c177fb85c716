"""The settings that a search tunes, and the conditions that it crosses."""

import itertools
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from tfgda.errors import InputError
from tfgda_settings import Range, dotted
from tfgda_settings.declaring import texts
from tfgda_settings.in_memory import InMemory

Point = dict[str, Any]
_DIGITS = 3


def written(point: Mapping[str, Any]) -> dict[str, str]:
    return {name: " ".join(texts(value)) for name, value in point.items()}


def label(point: Mapping[str, Any]) -> str:
    return " ".join(map("=".join, written(point).items()))


class Axis(NamedTuple):
    name: str
    values: tuple[Any, ...]  # of a range, its ends
    range: Range | None = None
    whole: bool = False

    @property
    def text(self) -> str:
        """As `--vary` takes it."""
        return f"{self.name}={self.range or ','.join(' '.join(texts(one)) for one in self.values)}"

    def suggest(self, trial: Any) -> Any:
        if self.range is None:
            choices = [str(value) for value in self.values]
            return self.values[choices.index(trial.suggest_categorical(self.name, choices))]
        low, high, log = self.range.low, self.range.high, self.range.log
        if self.whole:
            return trial.suggest_int(self.name, int(low), int(high), log=log)
        value = trial.suggest_float(self.name, low, high, log=log)
        # Short enough to read in a folder's name, and fine enough for a narrow range.
        digits = _DIGITS + max(0, math.floor(math.log10(max(-low, high) / (high - low))))
        return float(min(max(float(f"{value:.{digits}g}"), low), high))

    def is_end(self, value: Any) -> bool:
        """Whether a value beyond it might be better."""
        try:
            numbers = sorted(map(float, self.values))
        except (ValueError, TypeError):
            return False
        return len(numbers) > 2 and float(value) in {numbers[0], numbers[-1]} - {0, 1}


def axis_of(kind: Any, name: str, values: Any, *, as_written: bool = False) -> Axis:
    """Text stays `as_written`, or else "1e-2" becomes the 0.01 that Python would give."""
    declared = kind.declared().get(name)
    if declared is None and "." not in name:
        raise InputError(
            f"tfgda-{kind.name} has no --{name} to vary. Write a part's setting as in "
            f"adabest.beta, or see tfgda-{kind.name} --helpshort."
        )
    if isinstance(values, Range):
        # A part's setting has no known type, and 0:1 can only mean the fractions between.
        counts = isinstance(values.low, int) and isinstance(values.high, int) and values.high > 1
        return Axis(
            name, (values.low, values.high), values, declared.kind is int if declared else counts
        )
    if isinstance(values, str) or not isinstance(values, Iterable) or not (values := list(values)):
        raise InputError(f"Give {name} a list of values, or a tfgda.Range.")

    def converted(value: Any) -> Any:
        if value is None and declared and declared.known is None:
            raise InputError(f"{name} cannot be None in a search. Name each value.")
        if as_written and isinstance(value, str):
            return value
        if declared:
            own = declared.converted("none" if value is None else value)
            return own[0] if declared.many and len(own) == 1 else own
        is_number = isinstance(value, str) and re.fullmatch(r"[-+]?[\d.]+e[-+]?\d+|\d*\.\d*", value)
        return float(value) if is_number else getattr(value, "item", lambda: value)()

    own = tuple(map(converted, values))
    if len(set(map(str, own))) < len(own):
        raise InputError(f"{name} has a value twice. Use --seeds to repeat a run.")
    return Axis(name, own)


def grid(axes: Sequence[Axis]) -> list[Point]:
    names = [axis.name for axis in axes]
    combinations = itertools.product(*(axis.values for axis in axes))
    return [dict(zip(names, values, strict=True)) for values in combinations]


def size(axes: Sequence[Axis]) -> float:
    """How many points there are."""
    ranges = (
        axis.values[1] - axis.values[0] + 1 if axis.whole else math.inf
        for axis in axes
        if axis.range
    )
    return math.prod([*ranges, *(len(axis.values) for axis in axes if not axis.range)])


class Condition(NamedTuple):
    """One of the problems that all contenders are run on."""

    values: dict[str, str]  # its label on each of the crossed axes
    settings: dict[str, Any]
    label: str


def _named(kind: Any, name: str, cases: Any) -> list[Condition]:
    """From a dict of labels and their settings, or from texts such as IID(partition=iid)."""
    if not isinstance(cases, Mapping):
        cases = cases if isinstance(cases, list | tuple) else [cases]
        found = [isinstance(one, str) and re.fullmatch(r"(.+?)\((.*)\)", one) for one in cases]
        if not all(found):
            raise InputError(
                f"tfgda-{kind.name} has no --{name} to cross. For conditions with names of your "
                f"own, write {name}=skewed(alpha=0.1),IID(partition=iid)."
            )
        pairs = ((match[1], filter(None, dotted.split_list(match[2]))) for match in found if match)
        cases = {own: dict(one.partition("=")[::2] for one in texts_) for own, texts_ in pairs}
    if not all(isinstance(given, Mapping) for given in cases.values()):
        raise InputError(f"Give each label of {name} its settings, as in {{'a': {{'alpha': 1}}}}.")
    return [
        Condition({name: str(own)}, kind.converted(given), str(own)) for own, given in cases.items()
    ]


def _of_setting(kind: Any, name: str, values: Any) -> list[Condition]:
    if (axis := axis_of(kind, name, values)).range:
        raise InputError(f"{name} is a condition, which is crossed and not tuned. List its values.")
    labels = [written({name: value})[name] for value in axis.values]
    short = [Path(text).name for text in labels]
    if name in kind.declared() and kind.declared()[name].objects and len({*short}) == len(short):
        labels = [
            f"{name} {at}" if isinstance(v, InMemory) else s
            for at, (v, s) in enumerate(zip(axis.values, short, strict=True), 1)
        ]
    pairs = zip(labels, axis.values, strict=True)
    return [Condition({name: text}, {name: value}, f"{name}={text}") for text, value in pairs]


def conditions_of(kind: Any, across: Mapping[str, Any]) -> list[Condition]:
    """Every combination, or one without settings if nothing is crossed."""
    axes = [
        _of_setting(kind, n, own) if n in kind.declared() or "." in n else _named(kind, n, own)
        for n, own in across.items()
    ]
    found = []
    for cases in itertools.product(*axes):
        settings = {name: value for case in cases for name, value in case.settings.items()}
        if len(settings) < sum(len(case.settings) for case in cases):
            raise InputError("Two of the crossed conditions give the same setting. Keep one.")
        values = {name: value for case in cases for name, value in case.values.items()}
        found.append(Condition(values, settings, ", ".join(case.label for case in cases)))
    if not found:
        raise InputError("A crossed condition has no values. Give some.")
    return found
