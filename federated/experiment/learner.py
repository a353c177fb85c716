"""The compiled model of a run, and the targets that it needs for the data's labels."""

import dataclasses
import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import keras
import numpy as np
from scipy import special

import tfgda
from federated.data import label_sums, texts
from federated.experiment import optimizers
from federated.experiment.backbone import Backbone
from federated.experiment.labels import Labels
from federated.experiment.task import Task
from federated.sums import Sites
from federated.training import compatibility
from tfgda import footprint, loading, survival
from tfgda.data import keras_datasets
from tfgda.errors import InputError, first_line
from tfgda.optimizers.groups import is_pretrained, is_transformer
from tfgda.outputs import are_probabilities, probabilities
from tfgda.runs import budgeted
from tfgda.transfer.halves import halves
from tfgda_settings import Federate
from tfgda_settings.federate_checks import AUTO, STOCK_MODELS
from tfgda_settings.in_memory import InMemory

_WEIGHTS_PER_INPUT = {"linear": 10, "mlp": 100, "cnn": 400, "nam": 1000}
_BATCH_SIZE = 256


@dataclasses.dataclass(frozen=True)
class Learner:
    model: keras.Model
    class_names: list[str]  # none for a regression
    one_hot: bool = False
    adapted: tfgda.AdaptedModel | None = None  # of a backbone; the `model` may be only its top
    is_language: bool = False
    interval_ends: Sequence[float] = ()  # for survival
    #: The outputs of a stock model that knows only the labels, and the scale of a quantity.
    start: Sequence[float] = (0.0,)
    scale: float = 1.0
    #: Whether nothing ties the clients to a learning rate, so that an algorithm may find one.
    rate_is_open: bool = False

    def outputs(self, x: np.ndarray) -> np.ndarray:
        # Always full batches, so that one program serves all clients.
        rows = np.arange(-(-len(x) // _BATCH_SIZE) * _BATCH_SIZE).reshape(-1, _BATCH_SIZE) % len(x)
        return np.concatenate([self.model.predict_on_batch(x[batch]) for batch in rows])[: len(x)]

    def predictions(self, outputs: np.ndarray) -> np.ndarray:
        """The classes' probabilities, a quantity, or the hazards' logits."""
        if self.class_names:
            return probabilities(self.model, outputs)
        return outputs if self.interval_ends else outputs[:, 0]

    def indices(self, labels: np.ndarray) -> np.ndarray:
        """The number of each label's output. Quantities stay as they are."""
        if not self.class_names:
            return labels
        distinct, inverse = np.unique(labels, return_inverse=True)
        position = {name: index for index, name in enumerate(self.class_names)}
        return np.array([position[str(label)] for label in distinct], "int32")[inverse]

    def examples(self, x: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return texts.examples(x) if self.is_language else (x, self.targets(labels))

    def targets(self, labels: np.ndarray) -> np.ndarray:
        if self.interval_ends:
            return survival.targets(labels, self.interval_ends)
        y = self.indices(labels)
        return keras.utils.to_categorical(y, len(self.class_names)) if self.one_hot else y

    def class_weight(
        self, weights: Mapping[str, float] | str | None, labels: Sites[np.ndarray]
    ) -> Any:
        """By output number, given the training rows' `labels`."""
        if weights == "balanced":
            counts = label_sums.class_counts(labels, self.class_names)
            mean = counts[counts > 0].mean()
            return {at: float(mean / count) for at, count in enumerate(counts) if count}
        named = weights if isinstance(weights, Mapping) else {}
        return {self.class_names.index(name): weight for name, weight in named.items()}


def build(
    options: Federate, x: np.ndarray, y: Sites[np.ndarray], task: Task, steps: int
) -> Learner:
    """Statistics come from `x` and the labels `y`. `steps` are a mean client's in the run."""
    is_open = not optimizers.has_rate(options)
    if task.backbone:
        adapted = _adapted(options, task.backbone, task, steps)
        return dataclasses.replace(adapted, rate_is_open=is_open and task.backbone.method.freeze)
    assert options.model
    own = None if options.model in STOCK_MODELS else loading.fresh(options.model)
    is_open &= own is None or not own.compiled
    plain = dataclasses.replace(_plain(options, own, x, y, task, steps), rate_is_open=is_open)
    if options.quantization is None:
        return plain
    model = budgeted.quantized(plain.model, options.quantization, steps)
    model.compile(**_compiled_with(plain.model))
    return dataclasses.replace(plain, model=model)


def _plain(
    options: Federate, model: Any, x: np.ndarray, y: Sites[np.ndarray], task: Task, steps: int
) -> Learner:
    """`model` is the user's own, or None."""
    if task.rows.is_language and model is None:
        options, model = optimizers.for_gru(options), tfgda.models.gru()
    elif (
        model is not None and not model.compiled and is_transformer(model) and is_pretrained(model)
    ):
        options = optimizers.for_backbone(options, model, normalized=False)
    make_optimizer = functools.partial(optimizers.build, options, steps)
    if task.rows.is_language:
        return _language_model(model, str(options.model), x, make_optimizer)
    assert options.model
    if model is None:
        # A table's encoding has standardized it, and a rare category must not be blown up.
        first = None if task.rows.columns else _preprocessing(options, x)
        model = _stock(options, x.shape[1:], first, task.labels)
        if task.labels.survival:
            return _of_hazards(model, y, make_optimizer())
        return _compiled_stock(model, task, y, make_optimizer())
    labels, names = task.labels, task.labels.names
    takes = model.inputs[0].shape[1:] if getattr(model, "inputs", None) else x.shape[1:]
    if task.rows.columns and takes != x.shape[1:]:
        raise InputError(
            f"{options.model} takes inputs of shape {takes}, and the table's columns make "
            f"{x.shape[1]}. Build it with keras.Input(({x.shape[1]},))."
        )
    outputs = _outputs(model, x[:64], options.model)
    width = outputs.shape[1]
    if width != 1 and not names:
        kind = "A regression" if labels.regression else "Survival"
        raise InputError(f"{options.model} has {width} outputs. {kind} needs one.")
    if labels.survival:
        return _of_hazards(model, y, make_optimizer(_compiled_with(model).get("optimizer")))
    if labels.regression:
        _compile(model, make_optimizer, "mse", keras.metrics.MeanAbsoluteError("mae"))
        return Learner(model, [])
    count = max(width, 2)
    numbers = [str(index) for index in range(count)]
    own = names if labels.distinct.dtype.kind == "U" and len(names) == count else numbers
    if width == 1 and labels.positive and options.per_client:
        own = sorted(names, key=lambda name: name == labels.positive)
    known = (not isinstance(options.model, InMemory) and tfgda.class_names(options.model)) or own
    if unknown := [name for name in names if name not in set(known)]:
        raise InputError(
            f"The data's {len(names)} labels do not fit {options.model}, whose {count} classes are "
            f"{known[0]} to {known[-1]}: it has no {unknown[0]}. "
            "Change the labels or its last layer."
        )
    logits = not are_probabilities(outputs)
    if width > 1:
        loss = keras.losses.SparseCategoricalCrossentropy(from_logits=logits)
        _compile(model, make_optimizer, loss, "accuracy")
    else:
        accuracy = keras.metrics.BinaryAccuracy("accuracy", threshold=0.0 if logits else 0.5)
        _compile(
            model, make_optimizer, keras.losses.BinaryCrossentropy(from_logits=logits), accuracy
        )
    sparse = any(
        "sparse" in compatibility.loss_name(loss) for loss in compatibility.losses_of(model)
    )
    return Learner(model, known, one_hot=width > 1 and not sparse)


def _language_model(
    model: keras.Model, source: str, windows: np.ndarray, make_optimizer: Any
) -> Learner:
    outputs = np.asarray(model(texts.examples(windows[:1])[0]))[0]
    if outputs.shape != (texts.LENGTH, 256):
        raise InputError(
            f"{source} gives outputs of shape {outputs.shape}. It needs 256 for each of "
            f"{texts.LENGTH} bytes, as tfgda.models.gru() has."
        )
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=not are_probabilities(outputs))
    _compile(model, make_optimizer, loss, "accuracy")
    return Learner(model, [], is_language=True)


def _adapted(options: Federate, source: Backbone, task: Task, steps: int) -> Learner:
    method, whole = source.method, source.adapt(task.rows.x, len(task.labels.names))
    whole = budgeted.quantized(whole, options.quantization, steps)
    model = halves(whole)[1] if method.freeze else whole
    if not method.freeze:
        options = optimizers.for_backbone(options, whole, bool(method.normalize))
    optimizer = optimizers.build(options, steps)
    if method.head_learning_rate_factor != 1:
        head = optimizers.build(options, steps, factor=method.head_learning_rate_factor)
        optimizer = head if method.freeze else tfgda.optimizers.FAST(model, head, optimizer)
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(optimizer, loss, metrics=["accuracy"])
    return Learner(model, task.labels.names, adapted=whole)


def _preprocessing(options: Federate, x: np.ndarray) -> Any:
    if options.data in keras_datasets.TEXTS:
        return keras.layers.CategoryEncoding(keras_datasets.VOCABULARY, "multi_hot")
    return tfgda.models.standardization(x)


def _stock(options: Federate, shape: Sequence[int], first: Any, labels: Labels) -> keras.Model:
    name = "mlp" if options.model == AUTO else str(options.model)
    # Its first dense layer grows with the input, and training holds several copies of it.
    weights = math.prod(shape) * _WEIGHTS_PER_INPUT[name]
    what = f"The {name} for inputs of shape {tuple(shape)}"
    footprint.refuse_over(24 * weights, what, "Lower --image_size, or use a --backbone")
    norm = {"normalization": options.normalization} if options.normalization else {}
    return getattr(tfgda.models, name)(shape, max(len(labels.names), 1), first, **norm)


def _compiled_stock(
    model: keras.Model, task: Task, y: Sites[np.ndarray], optimizer: Any
) -> Learner:
    if not task.labels.regression:
        loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
        model.compile(optimizer, loss, metrics=["accuracy"])
        return Learner(model, task.labels.names)
    # It predicts in the labels' unit, and trains as if they were standardized.
    scale, mean = label_sums.scale_and_mean(y)
    model = keras.Model(
        model.input, keras.layers.Rescaling(scale, mean)(model.output), name=model.name
    )
    model.compile(optimizer, "mse", loss_weights=[0.5 / scale**2], metrics=["mae"])
    return Learner(model, [], start=[mean], scale=scale)


def _of_hazards(model: keras.Model, y: Sites[np.ndarray], optimizer: Any) -> Learner:
    hazards = label_sums.hazards(y, ends := label_sums.interval_ends(y))
    model = survival.with_intervals(model, hazards)
    model.compile(optimizer, survival.loss)
    return Learner(model, [], interval_ends=ends, start=special.logit(hazards).tolist())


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
        raise InputError(f"{path} must have one output, with a row for each example.")
    return np.asarray(outputs)


def _compiled_with(model: keras.Model) -> dict[str, Any]:
    with loading.own_objects(model):
        return keras.saving.deserialize_keras_object(model.get_compile_config() or {})


def _compile(model: keras.Model, make_optimizer: Any, loss: Any, headline: Any) -> None:
    """Keeps what the model was compiled with, and makes sure that it reports the `headline`."""
    saved = _compiled_with(model)
    own = [m for m in keras.tree.flatten(saved.get("metrics")) if m is not None]
    name = getattr(headline, "name", headline)
    model.compile(
        make_optimizer(saved.get("optimizer")),
        saved.get("loss") or loss,
        loss_weights=saved.get("loss_weights"),
        metrics=[headline, *(m for m in own if getattr(m, "name", m) != name)],
        weighted_metrics=saved.get("weighted_metrics"),
    )
