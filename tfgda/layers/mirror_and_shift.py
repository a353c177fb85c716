"""The thesis's augmentation of CIFAR images."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from tfgda.errors import InputError, check_count


@keras.saving.register_keras_serializable(package="tfgda")
class MirrorAndShift(keras.Layer):
    """In training, mirrors half of the images and, independently, pads and crops half.

    >>> MirrorAndShift()(np.ones((2, 32, 32, 3)), training=True).shape == (2, 32, 32, 3)
    True

    Args:
        padding: the largest shift, in pixels.
        fill: the value of the padding, for all channels or for each.
        seed: of the draws. In a federation they follow the simulation's seed instead.
    """

    def __init__(
        self,
        padding: int = 4,
        fill: float | Sequence[float] = 0.0,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.padding = check_count("padding", padding, 0)
        self.fill = np.asarray(fill, float).tolist()
        self.seed = seed
        self.generator = keras.random.SeedGenerator(seed)

    def build(self, input_shape: tuple[int | None, ...]) -> None:
        if len(input_shape) not in (3, 4):
            raise InputError(
                f"Augmentation needs images, but examples have shape {tuple(input_shape[1:])}. "
                "Leave it out."
            )

    def call(self, images: Any, training: bool = False) -> Any:
        images = ops.cast(images, self.compute_dtype)
        if not training:
            return images
        count, height, width = ops.shape(images)[:3]
        draws = keras.random.uniform((4, count, 1), dtype="float32", seed=self.generator)
        offsets = ops.cast(draws[:2] * (2 * self.padding + 1), "int32") - self.padding
        offsets = ops.where(draws[2] < 0.5, offsets, 0)
        rows = ops.arange(height, dtype="int32") + offsets[0]
        columns = ops.arange(width, dtype="int32") + offsets[1]
        columns = ops.where(draws[3] < 0.5, width - 1 - columns, columns)
        rows, columns = rows[:, :, None], columns[:, None, :]
        inside = (rows >= 0) & (rows < height) & (columns >= 0) & (columns < width)
        # One gather does the mirroring, the padding and the cropping.
        first = ops.arange(count, dtype="int32")[:, None, None] * height * width
        pixels = ops.reshape(images, (count * height * width, -1))
        moved = ops.take(pixels, first + ops.where(inside, rows * width + columns, 0), axis=0)
        moved = ops.where(inside[..., None], moved, ops.array(self.fill, self.compute_dtype))
        return ops.reshape(moved, ops.shape(images))

    def compute_output_shape(self, input_shape: tuple[int | None, ...]) -> tuple[int | None, ...]:
        return input_shape

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "padding": self.padding,
            "fill": self.fill,
            "seed": self.seed,
        }
