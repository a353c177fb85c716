"""The flags of `tfgda-continual`, and the checks of them that need no data."""

import dataclasses
from pathlib import Path

from absl import flags

from .. import flag_values
from ..cli import FlagError

_HEADS = ("xavier", "kaiming", "kaiming_fan_out", "small", "same_rows", "zeros")
_ALPHAS = {"episodes": (0.03,), "similarity": (0.03, 0.3, 1.0, 10.0)}
_ONLY_FOR = {
    "episodes": "episodes",
    "pretraining_epochs": "similarity",
    "pretraining_learning_rate": "similarity",
}
_DATA = "an NPZ file or a folder of IDX files"


@dataclasses.dataclass(frozen=True)
class Options:
    """A field for each flag. None means that it is unset, or does not apply."""

    study: str
    data: str
    test_data: str | None
    model: str
    head: tuple[str, ...]
    normalize: str
    learning_rate: tuple[float, ...]
    scale: tuple[float, ...]
    alpha: tuple[float, ...]
    episodes: int | None
    epochs: int
    batch_size: int
    pretraining_epochs: int | None
    pretraining_learning_rate: float | None
    seed: int
    seeds: int
    output_dir: Path


def define() -> None:
    text, count, numbers = flags.DEFINE_string, flags.DEFINE_integer, flags.DEFINE_multi_float
    flags.DEFINE_enum(
        "study",
        "episodes",
        list(_ALPHAS),
        "A chain of domains with one head, or one transfer between more or less alike halves.",
    )
    text("data", "digits", f"digits, {_DATA}.")
    text("test_data", None, "The test set. Unset: the data's own, or else a fifth of each class.")
    flags.DEFINE_enum("model", "mlp", ["mlp", "cnn"], "The network.")
    flags.DEFINE_multi_enum("head", _HEADS[:-1], _HEADS, "The heads to compare")
    flags.DEFINE_enum(
        "normalize", "both", ["on", "off", "both"], "Feature normalization before each head."
    )
    numbers(
        "learning_rate", [1e-3, 1e-2, 1e-1], "The rates of SGD that each method may choose from"
    )
    numbers("scale", [1.0], "The factors on the features that each method may choose from")
    numbers("alpha", None, "The smaller, the less alike the domains. Unset: by the study")
    count("episodes", 10, "For episodes: how many domains the data is dealt into.")
    count("epochs", 1, "The passes over a domain.")
    count("batch_size", 16, "The examples in a step.")
    count("pretraining_epochs", 10, "For similarity: the passes over the source half.")
    flags.DEFINE_float("pretraining_learning_rate", 1e-2, "For similarity: their rate.")
    flag_values.define_run("the weights, the domains and the batches")


def read() -> Options:
    values = flag_values.read(Options)
    flag_values.check_run(values)
    values["alpha"] = values["alpha"] or _ALPHAS[values["study"]]
    grids = ("learning_rate", "scale", "alpha")
    flag_values.check_signs(values, (*grids, "epochs", "batch_size", *_ONLY_FOR))
    for name in ("head", *grids):
        flag_values.check_distinct(name, values[name])
    for name, study in _ONLY_FOR.items():
        if values["study"] != study:
            flag_values.drop(values, name, f"in this study. Drop it, or use --study={study}.")
    if values["study"] == "episodes" and len(values["alpha"]) > 1:
        raise FlagError("The episodes take one --alpha. Keep one, or use --study=similarity.")
    if values["batch_size"] < 2 and values["normalize"] != "off":
        raise FlagError("Normalized features are all 0 in a batch of one. Raise --batch_size.")
    flag_values.resolve(values, "data", f"digits, {_DATA}", ["digits"])
    flag_values.resolve(values, "test_data", _DATA)
    return Options(**values)
