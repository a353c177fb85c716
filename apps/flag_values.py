"""Flags that several programs have, and their checks. Like `cli`, it imports no Keras."""

import dataclasses
import datetime
import math
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from absl import flags

from .cli import FlagError
from .parts import Part

OPTIMIZERS = {
    **{
        name.lower(): f"keras.optimizers:{name}"
        for name in ("SGD", "Adam", "AdamW", "Adagrad", "RMSprop", "Lion")
    },
    "radam": "tfgda.optimizers:RAdam",
}


def read(options: Any) -> dict[str, Any]:
    """The values of the flags, given a dataclass that has a field for each."""
    values = {field.name: flags.FLAGS[field.name].value for field in dataclasses.fields(options)}
    return {name: tuple(v) if isinstance(v, list) else v for name, v in values.items()}


def _items(value: Any) -> Iterator[Any]:
    return (item for item in (value if isinstance(value, tuple) else (value,)) if item is not None)


def lines(options: Any) -> list[str]:
    """The lines of a flag file that repeats the run, into a folder of the user's choice."""
    return [
        f"--{name}={item.text if isinstance(item, Part) else item}"
        for name, value in vars(options).items()
        for item in _items(value)
        if name != "output_dir"
    ]


def define_run(seeded: str) -> None:
    flags.DEFINE_integer("seed", 0, f"Of {seeded}.")
    flags.DEFINE_integer("seeds", 1, "How many times to repeat the run, with seeds from --seed on.")
    flags.DEFINE_string("output_dir", None, "A new or empty folder. Unset: runs/DATE-TIME.")


def check_run(values: dict[str, Any]) -> None:
    """Checks the flags of `define_run`, and makes `output_dir` a path."""
    check_signs(values, positive=["seeds"], not_negative=["seed"])
    if values["seed"] + values["seeds"] > 2**32:
        raise FlagError(f"Seeds must be below {2**32}. Give a smaller --seed.")
    default = f"runs/{datetime.datetime.now():%Y%m%d-%H%M%S}"
    values["output_dir"] = Path(values["output_dir"] or default).expanduser()


def check_signs(
    values: dict[str, Any], positive: Collection[str], not_negative: Collection[str] = ()
) -> None:
    for name in (*positive, *not_negative):
        for value in _items(values[name]):
            if not (0 < value < math.inf or (value == 0 and name in not_negative)):
                bound = "above" if name in positive else "at least"
                raise FlagError(f"--{name} must be {bound} 0, got {value}.")


def check_distinct(name: str, values: Collection[Any]) -> None:
    if len({getattr(value, "text", value) for value in values}) < len(values):
        raise FlagError(f"One --{name} is given twice. Drop it, or use --seeds to repeat a run.")


def drop(values: dict[str, Any], name: str, reason: str) -> None:
    """Unsets a flag that would have no effect, or refuses it if the user gave it."""
    if flags.FLAGS[name].present:
        raise FlagError(f"--{name} has no effect {reason}")
    values[name] = None


def resolve(values: dict[str, Any], name: str, expected: str, words: Collection[str] = ()) -> None:
    """Makes a flag's path absolute, unless it is unset or one of the `words`."""
    if (value := values[name]) is None or value in words:
        return
    path = Path(value).expanduser()
    if not value or not path.exists():
        raise FlagError(f"--{name}={value} does not exist. Give {expected}.")
    values[name] = str(path.resolve())
