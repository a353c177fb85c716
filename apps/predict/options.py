"""The flags of `tfgda-predict`."""

import dataclasses
from pathlib import Path

from absl import flags

from .. import flag_values
from ..cli import FlagError

_EXPECTED = {
    "run": "a run folder of tfgda-finetune or tfgda-federate, or its model.keras",
    "data": "an image, a folder of images, a table, an NPZ or NPY file, or digits",
}


@dataclasses.dataclass(frozen=True)
class Options:
    run: str
    data: str
    output: Path | None
    batch_size: int
    encoding: str | None
    column_names: tuple[str, ...]


def define() -> None:
    for name, expected in _EXPECTED.items():
        flags.DEFINE_string(name, None, f"{expected[0].upper()}{expected[1:]}.")
    flags.DEFINE_string("output", None, "A new CSV file. Unset: the standard output.")
    flags.DEFINE_string("encoding", None, "Of a text table, such as cp1252. Unset: UTF-8.")
    flags.DEFINE_multi_string(
        "column_names", [], "Of a table without a header. Unset: those that the run was given"
    )
    flags.DEFINE_integer("batch_size", 64, "How many inputs are read and scored at once.")


def read() -> Options:
    values = flag_values.read(Options)
    flag_values.check_signs(values, ["batch_size"])
    flag_values.split_at_commas(values, "column_names")
    for name, expected in _EXPECTED.items():
        if values[name] is None:
            raise FlagError(f"--{name} is missing. Give {expected}.")
        flag_values.resolve(values, name, expected, ["digits"] if name == "data" else [])
    if values["output"] is not None:
        values["output"] = path = Path(values["output"]).expanduser()
        if path.exists():
            raise FlagError(f"{path} exists already. Choose a new --output.")
        if not path.parent.is_dir():
            raise FlagError(f"There is no folder {path.parent}. Create it, or change --output.")
    return Options(**values)
