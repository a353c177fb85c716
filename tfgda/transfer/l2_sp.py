"""A pull toward the pretrained weights: L2-SP (Li, Grandvalet and Davoine, 2018)."""

from typing import Any

import keras
from keras import ops


class _TowardStart(keras.Regularizer):
    def __init__(self, start: Any, strength: float, other: Any) -> None:
        self._start, self._strength, self._other = start, strength, other

    def __call__(self, weight: Any) -> Any:
        penalty = self._strength / 2 * ops.sum(ops.square(ops.subtract(weight, self._start)))
        return penalty if self._other is None else penalty + self._other(weight)


def pull(backbone: keras.Model, strength: float, owner: keras.Model) -> None:
    """Adds the penalty to the kernels and embeddings. `owner` keeps, and saves, their start."""
    # Frozen ones too, so that freezing does not change what is saved.
    for variable in (v for v in backbone.weights if len(v.shape) > 1 and "float" in v.dtype):
        start = owner.add_weight(variable.shape, "zeros", variable.dtype, trainable=False)
        start.assign(variable.numpy().copy())  # JAX would share the buffer
        variable.regularizer = _TowardStart(start, strength, variable.regularizer)
