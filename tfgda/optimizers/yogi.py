"""Yogi (Zaheer et al., 2018)."""

from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from tfgda import keras_internals
from tfgda.errors import InputError, check_number


@keras.saving.register_keras_serializable(package="tfgda")
class Yogi(keras.optimizers.Optimizer):
    """Adam whose estimate of the squared gradient moves by additions, so that it falls slowly.

    The arguments are those of `keras.optimizers.Adam`, and the estimate's starting value.
    """

    def __init__(
        self,
        learning_rate: Any = 1e-2,
        beta_1: float = 0.9,
        beta_2: float = 0.999,
        epsilon: float = 1e-3,
        initial_accumulator_value: float = 1e-6,
        **kwargs: Any,
    ) -> None:
        super().__init__(learning_rate, **kwargs)
        self.beta_1, self.beta_2 = check_number("beta_1", beta_1), check_number("beta_2", beta_2)
        if max(beta_1, beta_2) >= 1:
            raise InputError(f"Yogi needs betas below 1; got {beta_1} and {beta_2}.")
        self.epsilon = check_number("epsilon", epsilon)
        self.initial_accumulator_value = check_number(
            "initial_accumulator_value", initial_accumulator_value
        )

    def build(self, variables: Sequence[Any]) -> None:
        if not self.built:
            super().build(variables)
            start = keras.initializers.Constant(self.initial_accumulator_value)
            self._momentums, self._velocities = self.add_optimizer_variables(
                variables, ["momentum", "velocity"], ["zeros", start]
            )

    def update_step(self, gradient: Any, variable: Any, learning_rate: Any) -> None:
        index = keras_internals.slot_index(self, variable)
        momentum, velocity = self._momentums[index], self._velocities[index]
        gradient = ops.cast(gradient, variable.dtype)
        square = ops.square(gradient)
        self.assign_add(momentum, ops.subtract(gradient, momentum) * (1 - self.beta_1))
        direction = ops.sign(ops.subtract(square, velocity))
        self.assign_add(velocity, direction * square * (1 - self.beta_2))
        step = ops.cast(self.iterations + 1, variable.dtype)
        unbiased = ops.sqrt(1 - ops.power(self.beta_2, step)) / (1 - ops.power(self.beta_1, step))
        rate = ops.cast(learning_rate, variable.dtype) * unbiased
        self.assign_sub(variable, rate * momentum / (ops.sqrt(velocity) + self.epsilon))

    def get_config(self) -> dict[str, Any]:
        own = ("beta_1", "beta_2", "epsilon", "initial_accumulator_value")
        return super().get_config() | {name: getattr(self, name) for name in own}
