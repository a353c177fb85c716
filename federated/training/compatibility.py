"""Refuses a model that would give wrong results, and reads its losses."""

import contextlib
import functools
from collections.abc import Iterator, Mapping
from typing import Any

import keras
import numpy as np
from keras import ops

from tfgda import keras_internals
from tfgda.errors import InputError
from tfgda.swapping import swapped
from tfgda.transfer.model import AdaptedModel


def check_model(model: Any) -> None:
    if not isinstance(model, keras.Model):
        raise InputError(f"model must be a keras.Model, got a {type(model).__name__}.")
    if not model.compiled or model.optimizer is None:
        raise InputError(
            "The model is not compiled. Call model.compile(optimizer=..., loss=...): "
            "the clients train with that optimizer and loss."
        )
    for weight in model.weights:
        # JAX would quietly compute in 32 bits, which it does unless it is told otherwise.
        if weight.dtype == "float64" and np.asarray(weight.value).dtype != "float64":
            raise InputError(
                f"The weight {weight.path} is float64, which this backend has turned off. Set "
                "JAX_ENABLE_X64=1, or use float32."
            )
    # An adapted model only chooses how Keras's own step is compiled.
    stock = AdaptedModel if isinstance(model, AdaptedModel) else keras.Model
    for method in ("train_step", "test_step", "compute_metrics", "make_train_function"):
        if getattr(type(model), method) is not getattr(stock, method):
            raise InputError(
                f"{type(model).__name__} overrides {method}, which clients would not run. "
                "Express it in compute_loss, in metrics or in a federated.Algorithm."
            )
    for layer in keras_internals.all_layers(model):
        if getattr(layer, "stateful", False):
            raise InputError(
                f"The layer {layer.name} has stateful=True, but clients shuffle their rows. "
                "Put a whole sequence in each row."
            )


def losses_of(model: Any) -> list[Any]:
    return [keras.losses.get(loss) for loss in keras.tree.flatten(model.loss) if loss is not None]


def loss_config(loss: Any) -> dict[str, Any]:
    stock = isinstance(loss, keras.losses.Loss) and loss.__module__.startswith("keras.")
    # A function's wrapper has no settings, and the function may have no config.
    return loss.get_config() if stock and type(loss).__name__ != "LossFunctionWrapper" else {}


def loss_name(loss: Any) -> str:
    """The same for a loss's class and its function, such as "binarycrossentropy"."""
    return getattr(loss, "__name__", type(loss).__name__).replace("_", "").lower()


def by_output(model: Any, outputs: Any, values: Any) -> list[Any]:
    """`values`, which may go by the names of the model's `outputs`, in the order of those."""
    if isinstance(values, Mapping):
        names = sorted(outputs) if isinstance(outputs, Mapping) else model.output_names
        return [values.get(name) for name in names]
    return keras.tree.flatten(values)


@contextlib.contextmanager
def tolerating_hidden_labels(model: Any) -> Iterator[None]:
    """A label out of range that counts was refused. One that does not would still give NaN."""

    def call(original: Any, config: dict[str, Any], y: Any, y_pred: Any) -> Any:
        known = (y >= 0) & (y < y_pred.shape[config.get("axis", -1)])
        if (ignored := config.get("ignore_class")) is not None:
            known |= y == ignored
        return original(ops.where(known, y, 1 if ignored == 0 else 0), y_pred)

    # Only those whose labels were checked: Keras's own class or function, given for an output.
    is_flat = all(len(path) < 2 for path, _ in keras.tree.flatten_with_path(model.loss))
    function = keras.losses.sparse_categorical_crossentropy
    has_function = any(loss is function for loss in losses_of(model))
    with contextlib.ExitStack() as undo:
        for loss in keras_internals.compiled_losses(model) if is_flat else ():
            is_wrapper = has_function and type(loss).__name__ == "LossFunctionWrapper"
            if type(loss) is keras.losses.SparseCategoricalCrossentropy or (
                is_wrapper and loss.fn is function
            ):
                own = functools.partial(call, loss.call, loss_config(loss))
                undo.enter_context(swapped(loss, "call", own))
        yield
