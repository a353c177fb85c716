"""Feature normalization (Varno's thesis, chapter 5)."""

from typing import Any

import keras
import numpy as np
from keras import ops

from tfgda.errors import InputError, check_choice, check_number

INFERENCE_MODES = ("moving_average", "last_batch", "recalibration")


@keras.saving.register_keras_serializable(package="tfgda")
class FeatureNormalization(keras.Layer):
    """Gives each feature mean 0 and variance 1 over a training batch. It learns nothing.

    >>> np.round(FeatureNormalization()(np.array([[1.0], [5.0]]), training=True), 3).tolist()
    [[-1.0], [1.0]]

    Args:
        inference: the statistics used outside training. "moving_average" pools the examples of
            recent batches, so a small batch counts for little. "last_batch" is the thesis's rule.
            With "recalibration" they are set only by `recalibrate`.
        scale: a fixed factor on the result.
        momentum: the factor on earlier examples' weight in the moving average, at each step.
        epsilon: added to the variance.
    """

    def __init__(
        self,
        inference: str = "moving_average",
        scale: float = 1.0,
        momentum: float = 0.9,
        epsilon: float = 1e-5,
        **kwargs: Any,
    ) -> None:
        super().__init__(**{"autocast": False, **kwargs})
        self.inference = check_choice("inference", inference, INFERENCE_MODES)
        self.scale = check_number("scale", scale, positive=True)
        self.momentum = check_number("momentum", momentum, 1)
        self.epsilon = check_number("epsilon", epsilon, positive=True)

    def build(self, input_shape: tuple[int | None, ...]) -> None:
        if len(input_shape) != 2 or input_shape[1] is None:
            raise InputError(
                "FeatureNormalization takes a vector for each example, but examples have shape "
                f"{tuple(input_shape[1:])}. Pool or flatten them first."
            )
        fixed = {"trainable": False, "autocast": False}
        self.mean = self.add_weight(input_shape[1:], "zeros", name="mean", **fixed)
        self.variance = self.add_weight(input_shape[1:], "ones", name="variance", **fixed)
        self.examples = self.add_weight((), "zeros", name="examples", **fixed)

    def call(self, features: Any, training: bool = False) -> Any:
        # Squares overflow in float16.
        features = ops.cast(features, self.variable_dtype)
        if training and self.trainable:
            mean, variance, count = self._moments(features)
            if self.inference != "recalibration":
                self._pool(mean, variance, count)
        else:
            mean, variance = self.mean.value, self.variance.value
        normalized = (features - mean) * (self.scale * ops.rsqrt(variance + self.epsilon))
        return ops.cast(normalized, self.compute_dtype)

    def _moments(self, features: Any) -> tuple[Any, Any, Any]:
        mean, count = ops.mean(features, axis=0), ops.cast(ops.shape(features)[0], features.dtype)
        return mean, ops.mean(ops.square(features - mean), axis=0), count

    def _pool(self, mean: Any, variance: Any, count: Any) -> None:
        momentum = self.momentum if self.inference == "moving_average" else 0.0
        examples = momentum * self.examples + count
        new, shift = count / examples, mean - self.mean
        # The last term is the spread between batches: all there is, if each holds one example.
        old = 1 - new
        self.variance.assign(old * self.variance + new * variance + new * old * shift * shift)
        self.mean.assign(old * self.mean + new * mean)
        self.examples.assign(examples)

    def recalibrate(self, features: np.ndarray) -> None:
        """Sets the statistics for inference to those of `features`."""
        if len(features) < 2:
            raise InputError(f"Recalibration needs several examples, got {len(features)}.")
        if not self.built:
            self.build(features.shape)
        self.mean.assign(np.mean(features, axis=0, dtype="float64"))
        self.variance.assign(np.var(features, axis=0, dtype="float64"))
        self.examples.assign(len(features))

    def compute_output_shape(self, input_shape: tuple[int | None, ...]) -> tuple[int | None, ...]:
        return input_shape

    def get_config(self) -> dict[str, Any]:
        own = ("inference", "scale", "momentum", "epsilon")
        return super().get_config() | {name: getattr(self, name) for name in own}
