"""Refuses a batch or an image size that the machine cannot hold, before it is tried."""

import math
from collections.abc import Sequence

import keras
import numpy as np

from tfgda import backend, keras_internals
from tfgda.errors import InputError

# A batch up to these is not worth the second that the estimate takes.
_USUAL_BATCH, _USUAL_SIDE = 64, 224


def refuse_over(needed: float, what: str, remedy: str) -> None:
    if needed > (memory := backend.device_memory() or backend.ASSUMED_BYTES):
        raise InputError(
            f"{what} needs about {needed / 1e9:,.0f} GB, and the device has {memory / 1e9:,.0f} "
            f"GB. {remedy}."
        )


def check_batch(model: keras.Model, shape: Sequence[int], *, training: bool) -> None:
    """`shape` is that of a batch of the model's inputs."""
    resized = [x for x in keras_internals.all_layers(model) if isinstance(x, keras.layers.Resizing)]
    side = max([0, *shape[1:], *(max(x.height, x.width) for x in resized)])
    if (
        side <= _USUAL_SIDE
        and math.prod(shape[1:]) <= 3 * _USUAL_SIDE**2
        and shape[0] <= _USUAL_BATCH
    ):
        return
    dtype = np.dtype(model.inputs[0].dtype)
    traced = backend.traced_bytes(lambda x: keras.tree.flatten(model(x)), [(shape, dtype)])
    # Training keeps most of what a pass computes, and predicting only a layer or two.
    needed = traced / (2 if training else 20) + math.prod(shape) * dtype.itemsize
    what = f"A batch of {shape[0]:,} examples of shape {tuple(shape[1:])}"
    refuse_over(needed, what, "Lower --batch_size" + " or --image_size" * training)
