"""The compiled model of a run, and the targets that it needs for the data's labels."""

import dataclasses
from typing import Any

import keras
import numpy as np

import tfgda
from federated import compatibility
from tfgda import InputError, saving
from tfgda.data import Split
from tfgda.errors import first_line

from .options import OPTIMIZER_DEFAULTS, STOCK_MODELS, Options


@dataclasses.dataclass(frozen=True)
class Classifier:
    model: keras.Model
    class_names: list[str]
    one_hot: bool

    def indices(self, labels: np.ndarray) -> np.ndarray:
        distinct, inverse = np.unique(labels, return_inverse=True)
        position = {name: index for index, name in enumerate(self.class_names)}
        return np.array([position[str(label)] for label in distinct], "int32")[inverse]

    def encode(self, split: Split) -> tuple[np.ndarray, np.ndarray]:
        y = self.indices(split.y)
        return split.x, keras.utils.to_categorical(y, len(self.class_names)) if self.one_hot else y


def build(options: Options, x: np.ndarray, labels: np.ndarray) -> Classifier:
    """`x` holds the training clients' inputs, and `labels` the data's distinct labels."""
    names = [str(label) for label in labels]
    if options.model in STOCK_MODELS:
        make = getattr(tfgda.models, options.model)
        model = make(x.shape[1:], len(labels), tfgda.models.standardization(x))
        loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
        model.compile(_optimizer(options, None), loss, metrics=["accuracy"])
        return Classifier(model, names, one_hot=False)

    model = saving.load_model(options.model)
    outputs = _outputs(model, x[:64], options.model)
    width = outputs.shape[1]
    count = max(width, 2)
    numbers = [str(index) for index in range(count)]
    known = tfgda.class_names(options.model) or (
        names if labels.dtype.kind == "U" and len(names) == count else numbers
    )
    if unknown := [name for name in names if name not in set(known)]:
        raise InputError(
            f"The data's {len(names)} labels do not fit {options.model}, whose {count} classes are "
            f"{known[0]} to {known[-1]}: it has no {unknown[0]}. "
            "Change the labels or its last layer."
        )
    _compile(model, options, width, logits=not saving.are_probabilities(outputs))
    sparse = any(
        "sparse" in compatibility.loss_name(loss) for loss in compatibility.losses_of(model)
    )
    return Classifier(model, known, one_hot=width > 1 and not sparse)


def augmentation(x: np.ndarray) -> keras.Layer:
    # The mean is what standardization turns into the zeros that the thesis pads with.
    mean = x.mean(axis=(0, 1, 2) if x.ndim == 4 else None, dtype="float64")
    layer = tfgda.layers.MirrorAndShift(fill=mean.tolist())
    layer.build((None, *x.shape[1:]))
    return layer


def _outputs(model: keras.Model, x: np.ndarray, path: str) -> np.ndarray:
    try:
        outputs = model(x.astype("float32"))
    except Exception as error:  # each backend has its own kinds
        raise InputError(
            f"{path} does not take examples of shape {x.shape[1:]}. Give it other data. "
            f"Keras said: {first_line(error)}"
        ) from error
    if len(getattr(outputs, "shape", ())) != 2:
        raise InputError(f"{path} must have one output, with a score for each class.")
    return np.asarray(outputs)


def _compile(model: keras.Model, options: Options, width: int, *, logits: bool) -> None:
    """Keeps what the model was compiled with, and makes sure that it reports its accuracy."""
    saved = keras.saving.deserialize_keras_object(model.get_compile_config() or {})
    stock = (
        keras.losses.SparseCategoricalCrossentropy if width > 1 else keras.losses.BinaryCrossentropy
    )
    accuracy: Any = "accuracy"
    if width == 1:
        accuracy = keras.metrics.BinaryAccuracy("accuracy", threshold=0.0 if logits else 0.5)
    own = [m for m in keras.tree.flatten(saved.get("metrics")) if m is not None]
    model.compile(
        _optimizer(options, saved.get("optimizer")),
        saved.get("loss") or stock(from_logits=logits),
        loss_weights=saved.get("loss_weights"),
        metrics=[accuracy, *(m for m in own if getattr(m, "name", m) != "accuracy")],
        weighted_metrics=saved.get("weighted_metrics"),
    )


def _optimizer(options: Options, saved: Any) -> keras.optimizers.Optimizer:
    """Flags win over the optimizer that a model brings."""
    given = {n: getattr(options, n) for n in OPTIMIZER_DEFAULTS if getattr(options, n) is not None}
    part = options.optimizer
    if part is None and saved is not None:
        saved = keras.optimizers.get(saved)
        return type(saved).from_config(saved.get_config() | _keras_settings(given))
    if part is None:
        return keras.optimizers.SGD(**_keras_settings(OPTIMIZER_DEFAULTS | given))
    if twice := part.settings.keys() & _keras_settings(given).keys():
        raise InputError(f"{min(twice)} is set both by a flag and in --optimizer. Keep one.")
    defaults = dict(OPTIMIZER_DEFAULTS)
    if part.class_name != "SGD":
        del defaults["learning_rate"]
    if part.settings.keys() & {"clipnorm", "clipvalue"}:
        del defaults["clipnorm"]
    return part.build(keras.optimizers.Optimizer, **_keras_settings(defaults | given))


def _keras_settings(flags: dict[str, float]) -> dict[str, float | None]:
    settings: dict[str, float | None] = dict(flags)
    if "clipnorm" in flags:
        settings |= {
            "global_clipnorm": flags["clipnorm"] or None,
            "clipnorm": None,
            "clipvalue": None,
        }
    return settings
