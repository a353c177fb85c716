"""Rectified Adam (Liu et al., 2020, Algorithm 2)."""

import math
from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from tfgda import keras_internals
from tfgda.errors import InputError, check_number

# PyTorch's threshold. At the paper's 4 the first rectified step is nearly zero.
_SHORTEST_AVERAGE = 5


@keras.saving.register_keras_serializable(package="tfgda")
class RAdam(keras.optimizers.Optimizer):
    """Adam that takes momentum steps until it has seen enough gradients to trust their variance.

    The arguments are those of `keras.optimizers.Adam`.
    """

    def __init__(
        self,
        learning_rate: Any = 1e-3,
        beta_1: float = 0.9,
        beta_2: float = 0.999,
        epsilon: float = 1e-7,
        **kwargs: Any,
    ) -> None:
        super().__init__(learning_rate, **kwargs)
        self.beta_1 = check_number("beta_1", beta_1)
        self.beta_2 = check_number("beta_2", beta_2)
        self.epsilon = check_number("epsilon", epsilon)
        if beta_1 >= 1 or not 0.7 <= beta_2 < 1:
            raise InputError(
                f"RAdam needs beta_1 below 1 and beta_2 from 0.7 to below 1; got {beta_1} and "
                f"{beta_2}."
            )

    def build(self, variables: Sequence[Any]) -> None:
        if not self.built:
            super().build(variables)
            self._momentums, self._velocities = self.add_optimizer_variables(
                variables, ["momentum", "velocity"]
            )

    def update_step(self, gradient: Any, variable: Any, learning_rate: Any) -> None:
        index = keras_internals.slot_index(self, variable)
        momentum, velocity = self._momentums[index], self._velocities[index]
        gradient = ops.cast(gradient, variable.dtype)
        self.assign_add(momentum, ops.subtract(gradient, momentum) * (1 - self.beta_1))
        self.assign_add(velocity, ops.subtract(ops.square(gradient), velocity) * (1 - self.beta_2))

        step = ops.cast(self.iterations + 1, variable.dtype)
        # 1 - β₂ᵗ, whose plain form loses four digits in float32.
        seen = -ops.expm1(step * math.log(self.beta_2))
        limit = 2 / (1 - self.beta_2) - 1
        length = limit - 2 * step * (1 - seen) / seen
        rectifier = (length - 4) * (length - 2) * limit / ((limit - 4) * (limit - 2) * length)
        adaptive = ops.sqrt(ops.abs(rectifier) * seen) / (ops.sqrt(velocity) + self.epsilon)
        rate = ops.cast(learning_rate, variable.dtype) / (1 - ops.power(self.beta_1, step))
        factor = ops.where(length > _SHORTEST_AVERAGE, adaptive, 1.0)
        self.assign_sub(variable, rate * factor * momentum)

    def get_config(self) -> dict[str, Any]:
        own = ("beta_1", "beta_2", "epsilon")
        return super().get_config() | {name: getattr(self, name) for name in own}
