"""The flags of `tfgda-finetune`, and the checks of them that need no data."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from absl import flags

from .. import budgeted, flag_values, parts
from ..cli import FlagError
from ..defaults import Defaults
from . import methods

DEFAULT_BACKBONE = "hf://timm/resnet18.a1_in1k"
_DEFAULT_METHOD = "fast"
_DEMO_METHODS = ("entame", "fast", "baseline", "baseline(head_learning_rate=0.01)")
_DEFAULT_STEPS = 200
_DATA = "a folder for each class of images, an NPZ file or a folder of IDX files"


@dataclasses.dataclass(frozen=True)
class Options:
    """A field for each flag. None means that it is unset, or does not apply."""

    data: str
    test_data: str | None
    source_data: str | None
    backbone: str | None  # None for the demonstration on digits
    features: str | None
    image_size: int | None
    augmentation: bool | None
    method: tuple[parts.Part, ...]
    batch_norm: str | None
    optimizer: parts.Part
    learning_rate: float | None
    schedule: parts.Part | None
    quantization: parts.Part | None
    head_learning_rate: float | None
    steps: int | None
    epochs: int | None
    batch_size: int
    balanced: bool
    validation_freq: int | None
    monitor: str
    seed: int
    seeds: int
    output_dir: Path
    checkpoint_freq: int | None
    default: Defaults


def define() -> None:
    text, count, number = flags.DEFINE_string, flags.DEFINE_integer, flags.DEFINE_float
    text("data", "digits", f"digits, {', '.join(flag_values.KERAS_IMAGES)}, {_DATA}.")
    text("test_data", None, "The test set. Unset: the data's own, or else a fifth of each class.")
    text("source_data", None, "The source task, labelled by output number, to measure forgetting.")
    text(
        "backbone",
        None,
        f"A keras-hub preset or a .keras file. Unset: {DEFAULT_BACKBONE}, or for digits a small "
        "network that is first trained on half of their classes.",
    )
    text("features", None, "The layer to cut after. Unset: the one before the backbone's head.")
    count("image_size", None, "The side to which images are resized. Unset: the backbone's.")
    flags.DEFINE_bool("augmentation", None, "Mirror and shift training images. Unset: colour ones.")
    flags.DEFINE_multi_string(
        "method",
        None,
        f"{', '.join(methods.METHODS)}, with any settings as in "
        f"'baseline(head=xavier,head_learning_rate=0.01)'. Unset: {_DEFAULT_METHOD}",
    )
    flags.DEFINE_enum(
        "batch_norm",
        None,
        ["train", "frozen"],
        "The backbone's batch normalization. Unset: frozen.",
    )
    text("optimizer", "adam", f"{', '.join(flag_values.OPTIMIZERS)}, as in 'sgd(momentum=0.9)'.")
    number(
        "learning_rate",
        None,
        "Of the backbone, and of the head in methods with one rate. Unset: 1e-4, or 3e-6 for a "
        "transformer.",
    )
    number(
        "head_learning_rate",
        1e-2,
        f"Of the head in {', '.join(methods.TWO_RATES)}. With neither rate, fast or frozen on its "
        "own probes for them.",
    )
    count("steps", None, f"How many batches to train on. Unset: {_DEFAULT_STEPS}, or --epochs.")
    count("epochs", None, "How many passes over the training data, in place of --steps.")
    count("batch_size", 32, "The examples in a step.")
    flags.DEFINE_bool("balanced", False, "Give every class the same share of each batch.")
    count("validation_freq", None, "The most steps between validations. Unset: by their cost.")
    flags.DEFINE_enum(
        "monitor", "val_accuracy", ["val_accuracy", "val_loss"], "Keep the best weights by this."
    )
    budgeted.define()
    flag_values.define_run("the new head, the batches and the augmentation", "steps")


def read(inherited: Mapping[str, Any] | None = None) -> Options:
    values = flag_values.read_run(Options, "finetune", inherited)
    default = values["default"]
    flag_values.check_run(values)
    counts = ("image_size", "steps", "epochs", "batch_size", "validation_freq")
    flag_values.check_signs(values, (*counts, "learning_rate", "head_learning_rate"))
    if values["steps"] and values["epochs"]:
        raise FlagError("--steps and --epochs both set the length of the run. Keep one.")
    if not values["epochs"]:
        values["steps"] = values["steps"] or default("steps", _DEFAULT_STEPS)

    flag_values.resolve_data(values, f"digits, {_DATA}", flag_values.KERAS_IMAGES)
    flag_values.resolve(values, "test_data", _DATA)
    flag_values.resolve_data(values, _DATA, flag_values.KERAS_IMAGES, "source_data")
    if values["backbone"] is None and values["data"] != "digits":
        values["backbone"] = default("backbone", DEFAULT_BACKBONE)
    if (backbone := values["backbone"]) is None:
        for name in ("test_data", "source_data"):
            flag_values.drop(values, name, "in the demonstration. Give --data and --backbone too.")
    flag_values.resolve_backbone(values)

    usual = [_DEFAULT_METHOD] if backbone else list(_DEMO_METHODS)
    chosen = values["method"] or default.derived("method", usual)
    values["method"] = tuple(methods.parse(text, default) for text in chosen)
    flag_values.check_distinct("method", values["method"])
    for name in ("learning_rate", "head_learning_rate"):
        if not any(name in methods.rate_flags(part) for part in values["method"]):
            flag_values.drop(
                values, name, f"on these methods. Drop it, or set it within one: NAME({name}=...)."
            )
    values["optimizer"] = parts.parse(
        "optimizer", values["optimizer"], flag_values.OPTIMIZERS, default
    )
    if "learning_rate" in values["optimizer"].settings:
        raise FlagError("Set rates with --learning_rate and --head_learning_rate, not --optimizer.")
    budgeted.read(values)
    return Options(**values)
