"""Masks as Keras constraints, which every optimizer applies after its step and models save."""

import base64
import functools
import math
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from tfgda import keras_internals
from tfgda.errors import InputError
from tfgda.transfer.model import AdaptedModel


@keras.saving.register_keras_serializable(package="tfgda")
class Mask(keras.constraints.Constraint):
    """Sets a weight to zero wherever `kept` is false, and applies any `other` constraint."""

    def __init__(self, kept: Any, other: Any = None) -> None:
        self.kept, self.other = np.array(kept, bool), other
        _mask_averaged_weights()

    def __call__(self, w: Any) -> Any:
        w = ops.where(self.kept, ops.convert_to_tensor(w), 0)
        return w if self.other is None else ops.where(self.kept, self.other(w), 0)

    def get_config(self) -> dict[str, Any]:
        return {
            "shape": list(self.kept.shape),
            "bits": base64.b64encode(np.packbits(self.kept).tobytes()).decode(),
            "other": self.other and keras.constraints.serialize(self.other),
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "Mask":
        packed, shape = np.frombuffer(base64.b64decode(config["bits"]), "uint8"), config["shape"]
        kept = np.unpackbits(packed)[: math.prod(shape)].reshape(shape)
        return cls(kept, keras.constraints.get(config["other"]))


def mask_of(variable: Any) -> np.ndarray | None:
    return variable.constraint.kept if isinstance(variable.constraint, Mask) else None


@functools.cache
def _mask_averaged_weights() -> None:
    """With `use_ema`, `fit` ends by writing averages into the weights, past their constraints.

    No hook that a saved model could carry runs after that, so this extends Keras's own method.
    """
    stock = keras.optimizers.Optimizer.finalize_variable_values

    def finalize_variable_values(optimizer: Any, var_list: Sequence[Any]) -> None:
        stock(optimizer, var_list)
        for variable in var_list if optimizer.use_ema else ():
            if (kept := mask_of(variable)) is not None:
                variable.assign(np.where(kept, variable.numpy(), 0))

    keras.optimizers.Optimizer.finalize_variable_values = finalize_variable_values


def prunable_layers(model: keras.Model) -> list[Any]:
    """Those with a dense or convolutional kernel that trains, in the order of the weights."""
    # A new head starts at zero, and so would be the first to go.
    within = model.backbone if isinstance(model, AdaptedModel) else model
    by_kernel = {id(layer.kernel): layer for layer in keras_internals.kernel_layers(within)}
    ordered = [by_kernel[id(v)] for v in model.trainable_weights if id(v) in by_kernel]
    if not ordered:
        raise InputError(
            "Only Dense and Conv1D to Conv3D kernels that are built and train can be pruned, and "
            "the model has none."
        )
    return ordered


def get_masks(model: keras.Model) -> list[np.ndarray]:
    """For each trainable Dense and Conv kernel, which of its weights are kept."""
    kernels = [layer.kernel for layer in prunable_layers(model)]
    return [np.ones(k.shape, bool) if (m := mask_of(k)) is None else m.copy() for k in kernels]


def sparsity(model: keras.Model) -> float:
    """The share of those kernels' weights that are pruned."""
    masks = get_masks(model)
    return 1 - sum(map(np.count_nonzero, masks)) / sum(mask.size for mask in masks)


def set_masks(model: keras.Model, masks: Sequence[np.ndarray]) -> None:
    """Takes masks like those of `get_masks`, and zeroes what they leave out."""
    found = prunable_layers(model)
    expected, given = [tuple(one.kernel.shape) for one in found], list(map(np.shape, masks))
    if given != expected:
        raise InputError(f"Expected masks of shapes {expected}, got {given}.")
    for layer, kept in zip(found, masks, strict=True):
        before = layer.kernel.constraint
        other = before.other if isinstance(before, Mask) else before
        layer.kernel_constraint = other if np.all(kept) else Mask(kept, other)
        layer.kernel.constraint = layer.kernel_constraint
        layer.kernel.assign(np.where(kept, layer.kernel.numpy(), 0))
    if getattr(model, "train_function", None):  # which holds the old masks
        model.make_train_function(force=True)
