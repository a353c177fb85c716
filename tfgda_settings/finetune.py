"""The settings of a fine-tuning, and the checks of them that need no data."""

import dataclasses

from tfgda_settings import parts, recipes
from tfgda_settings.declaring import setting
from tfgda_settings.errors import InputError
from tfgda_settings.training import OPTIMIZERS, Training
from tfgda_settings.values import KERAS_IMAGES, Values

_DEFAULT_BACKBONE = "hf://timm/resnet18.a1_in1k"
_DEFAULT_METHOD = "fast"
_DEMO_METHODS = ("entame", "fast", "baseline", "baseline(head_learning_rate=0.01)")
_DEFAULT_STEPS = 200
_DATA = "a folder for each class of images, an NPZ file or a folder of IDX files"


@dataclasses.dataclass(frozen=True, kw_only=True)
class Finetune(Training):
    name, contender = "finetune", "method"

    data: str = setting("digits", f"digits, {', '.join(KERAS_IMAGES)}, {_DATA}.", objects=True)
    test_data: str | None = setting(
        None, "The test set. Unset: the data's own, or else a fifth of each class.", objects=True
    )
    source_data: str | None = setting(
        None, "The source task, labelled by output number, to measure forgetting.", objects=True
    )
    backbone: str | None = setting(
        None,
        f"A keras-hub preset or a .keras file. Unset: {_DEFAULT_BACKBONE}, or for digits a small "
        "network that is first trained on half of their classes.",
        objects=True,
    )
    features: str | None = setting(
        None, "The layer to cut after. Unset: the one before the backbone's head."
    )
    image_size: int | None = setting(
        None, "The side to which images are resized. Unset: the backbone's.", sign="above"
    )
    augmentation: bool | None = setting(
        None, "Mirror and shift training images. Unset: colour ones."
    )
    method: tuple[parts.Part, ...] = setting(
        None,
        f"{', '.join(recipes.ALONE.known)}, with any settings as in "
        f"'baseline(head=xavier,head_learning_rate=0.01)'. Unset: {_DEFAULT_METHOD}.",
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
        None, f"How many batches to train on. Unset: {_DEFAULT_STEPS}, or --epochs.", sign="above"
    )
    epochs: int | None = setting(
        None, "How many passes over the training data, in place of --steps.", sign="above"
    )
    batch_size: int = setting(32, "The examples in a step.", sign="above")
    balanced: bool = setting(False, "Give every class the same share of each batch.")
    validation_freq: int | None = setting(
        None, "The most steps between validations. Unset: by their cost.", sign="above"
    )
    monitor: str = setting(
        "val_accuracy", "Keep the best weights by this.", "val_accuracy", "val_loss"
    )

    @classmethod
    def _settle(cls, values: Values) -> None:
        default = values["default"]
        if values["steps"] and values["epochs"]:
            raise InputError("--steps and --epochs both set the length of the run. Keep one.")
        if not values["epochs"]:
            values["steps"] = values["steps"] or default("steps", _DEFAULT_STEPS)

        values.resolve_data(f"digits, {_DATA}", KERAS_IMAGES)
        values.resolve("test_data", _DATA)
        values.resolve_data(_DATA, KERAS_IMAGES, "source_data")
        if values["backbone"] is None and values["data"] != "digits":
            values["backbone"] = default("backbone", _DEFAULT_BACKBONE)
        if values["backbone"] is None:
            for name in ("test_data", "source_data"):
                values.drop(name, "in the demonstration. Give --data and --backbone too.")
        values.resolve_backbone()
        _read_methods(values)
        values["optimizer"] = parts.parse("optimizer", values["optimizer"], OPTIMIZERS, default)
        if "learning_rate" in values["optimizer"].settings:
            raise InputError(
                "Set rates with --learning_rate and --head_learning_rate, not --optimizer."
            )


def _read_methods(values: Values) -> None:
    default = values["default"]
    usual = [_DEFAULT_METHOD] if values["backbone"] else list(_DEMO_METHODS)
    chosen = values["method"] or default.derived("method", usual)
    values["method"] = tuple(recipes.ALONE.parse(text, default) for text in chosen)
    values.check_distinct("method")
    if any(recipes.ALONE.recipe(part).head == recipes.CLASS_MEANS for part in values["method"]):
        raise InputError("A head of class means is for a federation. Use head=zeros.")
    for name in ("learning_rate", "head_learning_rate"):
        if not any(name in recipes.rate_settings(part) for part in values["method"]):
            values.drop(name, f"on these methods. Drop it, or set it within one: NAME({name}=...).")
