"""Flags that several programs have, and their checks. Like `cli`, it imports no Keras."""

import csv
import dataclasses
import datetime
import math
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

from absl import flags

from . import defaults, records
from .cli import FlagError
from .parts import Chain, Part

OPTIMIZERS = {
    **{
        name.lower(): f"keras.optimizers:{name}"
        for name in ("SGD", "Adam", "AdamW", "Adagrad", "RMSprop", "Lion")
    },
    "radam": "tfgda.optimizers:RAdam",
    "yogi": "tfgda.optimizers:Yogi",
    "unified_momentum": "tfgda.optimizers:UnifiedMomentum",
    "demon_sgd": "tfgda.optimizers:DemonSGD",
    "demon_adam": "tfgda.optimizers:DemonAdam",
}
#: Of `keras.datasets`. A file or folder of the same name comes first.
KERAS_IMAGES = ("mnist", "fashion_mnist", "cifar10", "cifar100")
KERAS_DATASETS = (*KERAS_IMAGES, "imdb", "reuters", "boston_housing", "california_housing")
MOST_SEEDS, _LARGEST_IMAGE = 1000, 4096
#: These say where a run goes, and not what it is.
OF_THE_LAUNCH = ("output_dir", "coordinator", "processes", "process_id")


def read(options: Any) -> dict[str, Any]:
    """The values of the flags, given a dataclass that has a field for each."""
    values = {field.name: flags.FLAGS[field.name].value for field in dataclasses.fields(options)}
    return {name: tuple(v) if isinstance(v, list) else v for name, v in values.items()}


def read_run(options: Any, program: str, inherited: Mapping[str, Any] | None) -> dict[str, Any]:
    """As `read`, with the defaults of any run in the folder, or else those of its experiment."""
    values, saved = read(options), {}
    folder = values["output_dir"]
    if folder and (record := Path(folder).expanduser() / records.RUN).exists():
        saved = records.read(record, program)["defaults"]
    given = defaults.parse(values.pop("default"), {**values, **records.defaults_of_0_1_0(program)})
    default = defaults.Defaults({**(inherited or {}), **saved}, given)
    for name, value in values.items():
        if value not in (None, ()) and not flags.FLAGS[name].present:
            kept = default(name, list(value) if isinstance(value, tuple) else value)
            values[name] = tuple(kept) if isinstance(kept, list) else kept
    return values | {"default": default}


def _items(value: Any) -> Iterator[Any]:
    return (item for item in (value if isinstance(value, tuple) else (value,)) if item is not None)


def texts(value: Any) -> list[str]:
    """What a flag's value, or each of its values, is at the command line."""
    if isinstance(value, Chain) and value:
        return ["+".join(part.text for part in value)]
    return [str(item.text if isinstance(item, Part) else item) for item in _items(value)]


def lines(options: Any) -> list[str]:
    """The lines of a flag file that repeats the run, into a folder of the user's choice."""
    own = [
        f"--{name}={text}"
        for name, value in vars(options).items()
        for text in texts(value)
        if name not in (*OF_THE_LAUNCH, "default")
    ]
    used = options.default.constants if hasattr(options, "default") else {}
    # A flag that has a value stands as itself, and one that lost its own default does not apply.
    said = [n for n, v in vars(options).items() if (v, flags.FLAGS[n].default) != (None, None)]
    return own + defaults.lines({name: v for name, v in used.items() if name not in said})


def define_run(seeded: str, resumes_by: str | None = None) -> None:
    """`resumes_by` is the unit of a run that has checkpoints, such as "rounds"."""
    flags.DEFINE_integer("seed", 0, f"Of {seeded}.")
    flags.DEFINE_integer("seeds", 1, "How many times to repeat the run, with seeds from --seed on.")
    folder = "A new folder, or one to resume" if resumes_by else "A new or empty folder"
    flags.DEFINE_string("output_dir", None, f"{folder}. Unset: runs/DATE-TIME.")
    if resumes_by:
        between = f"The {resumes_by} between checkpoints. Unset: by their cost."
        flags.DEFINE_integer("checkpoint_freq", None, between, lower_bound=1)
        defaults.define()


def check_run(values: dict[str, Any]) -> None:
    """Checks the flags of `define_run`, and makes `output_dir` a path."""
    check_signs(values, positive=["seeds"], not_negative=["seed"])
    if (values.get("image_size") or 0) > _LARGEST_IMAGE:
        raise FlagError(f"--image_size is limited to {_LARGEST_IMAGE:,}. Use a smaller one.")
    if values["seeds"] > MOST_SEEDS:
        raise FlagError(f"--seeds is limited to {MOST_SEEDS:,}. Ask for fewer.")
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


def split_at_commas(values: dict[str, Any], *names: str) -> None:
    for name in names:
        rows = csv.reader(values[name])
        values[name] = tuple(word.strip() for row in rows for word in row if word.strip())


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


def resolve_backbone(values: dict[str, Any]) -> None:
    name = values["backbone"]
    if name is not None and (
        not name or name.endswith(".keras") or Path(name).expanduser().exists()
    ):
        resolve(values, "backbone", "a .keras file or a keras-hub preset")


def resolve_data(
    values: dict[str, Any], expected: str, downloads: Collection[str], flag: str = "data"
) -> None:
    names = [name for name in downloads if not Path(name).exists()]
    resolve(values, flag, expected, ["digits", *names])
