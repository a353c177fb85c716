"""A pull toward the pretrained weights: L2-SP (Li, Grandvalet and Davoine, 2018)."""

from typing import Any

import keras
from keras import ops


class _TowardStart(keras.Regularizer):
    def __init__(self, start: Any, strength: float, other: Any) -> None:
        self.start, self._strength, self.other = start, strength, other

    def __call__(self, weight: Any) -> Any:
        penalty = self._strength / 2 * ops.sum(ops.square(ops.subtract(weight, self.start)))
        return penalty if self.other is None else penalty + self.other(weight)


def pull(backbone: keras.Model, strength: float, owner: keras.Model) -> None:
    """Adds the penalty to the kernels and embeddings. `owner` keeps, and saves, their start."""
    # Frozen ones too, so that freezing does not change what is saved.
    for variable in (v for v in backbone.weights if len(v.shape) > 1 and "float" in v.dtype):
        start = owner.add_weight(variable.shape, "zeros", variable.dtype, trainable=False)
        origin, other = variable, variable.regularizer
        if isinstance(other, _TowardStart):  # of another model on the same backbone
            origin, other = other.start, other.other
        start.assign(origin.numpy().copy())  # JAX would share the buffer
        variable.regularizer = _TowardStart(start, strength, other)
