"""The settings of a fine-tuning, and the checks of them that need no data."""

import dataclasses
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from tfgda_settings import parts, recipes
from tfgda_settings.declaring import setting
from tfgda_settings.errors import InputError
from tfgda_settings.in_memory import value_of
from tfgda_settings.recipes import AUTO, TEXT_BACKBONE
from tfgda_settings.training import OPTIMIZERS, Training
from tfgda_settings.values import KERAS_IMAGES, Values

#: Of a run of `auto` that is given no length. With the start and the end, that is five minutes.
USUAL_SECONDS = 270
EXPORTS = ("onnx", "saved_model", "litert")
_DINOV2, _RESNET = "hf://facebook/dinov2-small", "hf://timm/resnet18.a1_in1k"
_SMALLEST_FOR_DINOV2 = 84  # six patches to a side
_DEMO_METHODS = ("entame", "fast", "baseline", "baseline(head_learning_rate=0.01)")
#: Who gives one of these wants to train by hand, which `auto` would not do.
_BY_HAND = {
    "learning_rate",
    "head_learning_rate",
    "optimizer",
    "schedule",
    "quantization",
    "monitor",
}
_DEFAULT_STEPS = 200
_DATA = "a folder for each class of images, a table, an NPZ file or a folder of IDX files"
_OF_TABLES = ("label_column", "group_column", "encoding")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Finetune(Training):
    name, contender = "finetune", "method"

    data: str = setting("digits", f"digits, {', '.join(KERAS_IMAGES)}, {_DATA}.", objects=True)
    test_data: str | None = setting(
        None, "The test set. Unset: the data's own, or else a fifth of each class.", objects=True
    )
    text_column: str | None = setting(None, "The column of a table that holds the texts.")
    image_column: str | None = setting(None, "The column of a table that lists image files.")
    image_folder: str | None = setting(None, "Where their paths start. Unset: beside the table.")
    label_column: tuple[str, ...] = setting(
        (), "The column to predict, or several of 0s and 1s with commas between."
    )
    group_column: str | None = setting(
        None, "Rows that agree here, such as a patient's, stay in one split."
    )
    encoding: str | None = setting(None, "Of a text table, such as cp1252. Unset: UTF-8.")
    task: str | None = setting(
        None,
        "Unset: by a table's labels, or else classes.",
        "classification",
        "multilabel",
        "regression",
    )
    source_data: str | None = setting(
        None, "The source task, labelled by output number, to measure forgetting.", objects=True
    )
    backbone: str | None = setting(
        None,
        f"A preset or a .keras file. Unset: {_DINOV2}, or {_RESNET} for other methods than auto, "
        f"or {TEXT_BACKBONE} for text. For digits, a small network that is first trained on half "
        "of their classes.",
        objects=True,
    )
    lora: int | None = setting(
        None, "The rank of adapters that train in place of the backbone.", sign="above"
    )
    max_tokens: int | None = setting(
        None, "Keep only so many of each text. Unset: longer ones are refused.", sign="above"
    )
    features: str | None = setting(
        None, "The layer to cut after. Unset: the one before the backbone's head."
    )
    image_size: int | None = setting(
        None,
        "The side to which images are resized. Unset: the backbone's, or for auto what the time "
        "allows.",
        sign="above",
    )
    augmentation: bool | None = setting(
        None, "Mirror and shift training images. Unset: colour ones."
    )
    method: tuple[parts.Part, ...] = setting(
        None,
        f"{', '.join(recipes.ALONE.known)}, with any settings as in "
        f"'baseline(head=xavier,head_learning_rate=0.01)'. Unset: auto, or fast if you set a rate, "
        "the optimizer, a schedule, quantization or the monitor.",
        known=recipes.ALONE.known,
    )
    batch_norm: str | None = setting(
        None, "The backbone's batch normalization. Unset: frozen.", "train", "frozen"
    )
    optimizer: parts.Part = setting(
        "adam", f"{', '.join(OPTIMIZERS)}, as in 'sgd(momentum=0.9)'.", known=OPTIMIZERS
    )
    learning_rate: float | None = setting(
        None,
        "Of the backbone, and of the head in methods with one rate. Unset: 1e-4, or 3e-6 for a "
        "transformer.",
        sign="above",
    )
    head_learning_rate: float | None = setting(
        1e-2,
        f"Of the head in {', '.join(recipes.TWO_RATES)}. With neither rate, fast or frozen on its "
        "own probes for them.",
        sign="above",
    )
    steps: int | None = setting(
        None,
        f"How many batches to train on. Unset: {_DEFAULT_STEPS}, or auto's choice.",
        sign="above",
    )
    epochs: int | None = setting(
        None, "How many passes over the training data, in place of --steps.", sign="above"
    )
    time_limit: float | None = setting(
        None,
        f"The most seconds for the whole command. Unset: auto takes up to {USUAL_SECONDS} a run.",
        sign="above",
    )
    batch_size: int = setting(32, "The examples in a step.", sign="above")
    balanced: bool = setting(False, "Give every class the same share of each batch.")
    validation_freq: int | None = setting(
        None, "The most steps between validations. Unset: by their cost.", sign="above"
    )
    monitor: str | None = setting(
        "val_accuracy", "Keep the best weights by this.", "val_accuracy", "val_loss"
    )
    diagnostics: bool | None = setting(
        None,
        "Follow the test accuracy and the norms during training, as the thesis does. Unset: only "
        "in the demonstration.",
    )
    export: tuple[str, ...] = setting((), "Also write the model in this format.", *EXPORTS)

    @property
    def example_column(self) -> str | None:
        return self.text_column or self.image_column

    @property
    def is_listed(self) -> bool:
        """Whether the data is a table."""
        return _is_table(self.data, self.example_column)

    @property
    def trials(self) -> int:
        return len(self.method) * self.seeds

    @property
    def chooses_size(self) -> bool:
        is_timed = (
            self.time_limit or not (self.steps or self.epochs) or "backbone" not in self.given
        )
        is_open = not (self.image_size or self.text_column)
        return bool(is_open and is_timed and any(part.name == AUTO for part in self.method))

    @property
    def left_to_auto(self) -> list[str]:
        """Those that the user did not give, whose values are only for the other methods."""
        unset = [n for n in ("learning_rate", "head_learning_rate", "steps") if n not in self.given]
        # A flag file gives them all, so it has to say which they were.
        return self.default("left_to_auto", unset) if self.method[1:] else unset

    @classmethod
    def converted(cls, given: Mapping[str, Any]) -> dict[str, Any]:
        """Strings with their labels become a table."""
        for name in ("data", "test_data"):
            given = {**given, **_as_table(name, given.get(name))}
        return super().converted(given)

    @classmethod
    def _settle(cls, values: Values) -> None:
        default = values["default"]
        if values["steps"] and values["epochs"]:
            raise InputError("--steps and --epochs both set the length of the run. Keep one.")
        values.resolve_data(f"digits, {_DATA}", KERAS_IMAGES)
        values.resolve("test_data", _DATA)
        values.resolve_data(_DATA, KERAS_IMAGES, "source_data")
        _read_columns(values)
        is_demonstration = values["backbone"] is None and values["data"] == "digits"
        _read_methods(values, is_demonstration)
        are_auto = {part.name == AUTO for part in values["method"]}
        if not values["epochs"] and are_auto != {True}:
            values["steps"] = values["steps"] or default("steps", _DEFAULT_STEPS)
        if values["diagnostics"] is None:
            values["diagnostics"] = default.derived("diagnostics", is_demonstration)
        if values["backbone"] is None and not is_demonstration:
            values["backbone"] = default.derived("backbone", _usual_backbone(values))
        if values["backbone"] is None:
            for name in ("test_data", "source_data", "task", "max_tokens"):
                values.drop(name, "in the demonstration. Give --data and --backbone too.")
        values.resolve_backbone()
        values["optimizer"] = parts.parse("optimizer", values["optimizer"], OPTIMIZERS, default)
        if "learning_rate" in values["optimizer"].settings:
            raise InputError(
                "Set rates with --learning_rate and --head_learning_rate, not --optimizer."
            )


def _as_table(name: str, pair: Any) -> dict[str, Any]:
    is_pair = isinstance(pair, tuple | list) and len(pair) == 2 and isinstance(pair[0], Collection)
    if not is_pair or isinstance(pair[0], str) or hasattr(pair[0], "columns"):
        return {}
    if not isinstance(next(iter(pair[0]), None), str):
        return {}
    import numpy as np
    import pandas as pd  # both of which are slow to import

    texts, y = list(pair[0]), np.asarray(pair[1])
    if y.shape[:1] != (len(texts),) or y.ndim > 2:
        raise InputError(
            f"There are {len(texts):,} texts, and labels of shape {y.shape}. Give one for each."
        )
    table = pd.DataFrame(y).rename(columns=str) if y.ndim == 2 else pd.DataFrame({"label": y})
    return {name: table.assign(text=texts), "text_column": "text", "label_column": list(table)}


def _is_table(data: str, example_column: str | None) -> bool:
    source = value_of(data)
    if not isinstance(source, str):
        return hasattr(source, "columns")
    is_file = Path(source).is_file() and source not in ("digits", *KERAS_IMAGES)
    return is_file and bool(example_column or not source.lower().endswith((".npz", ".npy")))


def _read_columns(values: Values) -> None:
    values.split_at_commas("label_column")
    if not _is_table(values["data"], values["text_column"] or values["image_column"]):
        for name in ("text_column", "image_column", "image_folder", *_OF_TABLES):
            if values[name]:
                raise InputError(f"--{name} has no effect unless --data is a table. Drop it.")
    values.check_listing()
    if values["text_column"]:
        values.drop("source_data", "on text. Drop it.")


def _usual_backbone(values: Values) -> str:
    if values["text_column"]:
        return TEXT_BACKBONE
    # These settings speak of a ResNet's layers, or need its source head.
    needs_resnet = values["batch_norm"] or values["features"] or values["source_data"]
    is_small = (values["image_size"] or _SMALLEST_FOR_DINOV2) < _SMALLEST_FOR_DINOV2
    has_auto = any(part.name == AUTO for part in values["method"])
    return _DINOV2 if has_auto and not (needs_resnet or is_small) else _RESNET


def _read_methods(values: Values, is_demonstration: bool) -> None:
    default = values["default"]
    usual = (
        list(_DEMO_METHODS)
        if is_demonstration
        else ["fast" if values["given"] & _BY_HAND else AUTO]
    )
    chosen = values["method"] or default.derived("method", usual)
    values["method"] = tuple(recipes.ALONE.parse(text, default) for text in chosen)
    values.check_distinct("method")
    if any(recipes.ALONE.recipe(part).head == recipes.CLASS_MEANS for part in values["method"]):
        raise InputError("A head of class means is for a federation. Use head=zeros.")
    for name in ("learning_rate", "head_learning_rate"):
        if not any(name in recipes.rate_settings(part) for part in values["method"]):
            values.drop(name, f"on these methods. Drop it, or set it within one: NAME({name}=...).")
    if any(part.name == AUTO for part in values["method"]):
        for name in ("schedule", "quantization"):
            values.drop(name, "on auto, which has no fixed length. Use another --method.")
    if all(part.name == AUTO for part in values["method"]):
        values.drop("monitor", "on auto, which goes by the validation loss. Drop it.")
        if "head_learning_rate" not in values["given"]:
            values["head_learning_rate"] = None
    if all(recipes.ALONE.recipe(part).freeze for part in values["method"]):
        values.drop("lora", "on a frozen backbone. Drop it.")
