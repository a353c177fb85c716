"""Resizing with antialiasing as two matrix products, since XLA cannot compile TensorFlow's."""

import functools
from typing import Any

import keras
from keras import ops

from tfgda import keras_internals

Tensor = Any


def use_compilable_form(model: keras.Model) -> None:
    """For its `Resizing` layers. They are saved as the stock layers that they are."""
    for layer in keras_internals.all_layers(model):
        if (
            type(layer) is keras.layers.Resizing
            and layer.antialias
            and (layer.interpolation, layer.data_format) == ("bilinear", "channels_last")
            and not layer.pad_to_aspect_ratio
        ):
            # Through `vars`, which Keras does not track.
            vars(layer)["transform_images"] = functools.partial(_resized, layer)


def _shares(length: Any, kept: Any, size: int) -> Tensor:
    """What each of `size` pixels takes from each of `length`, whose middle ones are `kept`."""
    source = ops.cast(ops.arange(length, dtype="int32") - (length - kept) // 2, "float32")
    kept = ops.cast(kept, "float32")
    centres = (ops.arange(size, dtype="float32")[:, None] + 0.5) * kept / size
    triangle = ops.relu(1 - ops.abs(source + 0.5 - centres) / ops.maximum(kept / size, 1))
    triangle *= ops.cast((source >= 0) & (source < kept), "float32")
    return triangle / ops.sum(triangle, axis=1, keepdims=True)


def _resized(layer: Any, images: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    if not layer.antialias:  # it was turned off since
        return type(layer).transform_images(layer, images, *args, **kwargs)
    if tuple(images.shape[-3:-1]) == (layer.height, layer.width):
        return ops.cast(images, layer.compute_dtype)
    height, width = tall, wide = ops.shape(images)[-3:-1]
    if layer.crop_to_aspect_ratio:
        tall = ops.minimum(ops.maximum(width * layer.height // layer.width, 1), height)
        wide = ops.minimum(ops.maximum(height * layer.width // layer.height, 1), width)
    images = ops.cast(images, "float32")
    images = ops.einsum("ih,bhwc->biwc", _shares(height, tall, layer.height), images)
    images = ops.einsum("jw,biwc->bijc", _shares(width, wide, layer.width), images)
    shape = -1, layer.height, layer.width, images.shape[-1]
    return ops.cast(ops.reshape(images, shape), layer.compute_dtype)
