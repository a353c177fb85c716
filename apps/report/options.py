"""The flags of `tfgda-report`, and its folders."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

from absl import flags

from .. import flag_values
from ..cli import FlagError


@dataclasses.dataclass(frozen=True)
class Options:
    output_dir: Path
    target: float | None
    title: str


def define() -> None:
    flags.DEFINE_string("output_dir", "report", "A new folder, or that of an earlier report.")
    flags.DEFINE_float(
        "target", None, "A test accuracy from 0 to 1. Unset: one that all settings reach."
    )
    flags.DEFINE_string("title", "Runs", "Of the page.")


def read(arguments: Sequence[str]) -> tuple[list[Path], Options]:
    values = flag_values.read(Options)
    if not arguments:
        raise FlagError("Name the run folders, as in: tfgda-report runs/first runs/second")
    for word in arguments:
        if word.startswith("-"):
            raise FlagError(f"Unknown flag {word}. See tfgda-report --helpshort.")
        if not Path(word).expanduser().is_dir():
            raise FlagError(f"{word} is not a folder. Give a run's --output_dir, or one above it.")
    if not 0 < (1 if values["target"] is None else values["target"]) <= 1:
        raise FlagError(f"--target={values['target']:g} is no accuracy. Write 80% as 0.8.")
    values["output_dir"] = Path(values["output_dir"]).expanduser()
    return [Path(word).expanduser() for word in arguments], Options(**values)
