"""Optimizers whose momentum can follow a schedule."""

from collections.abc import Sequence
from typing import Any

import keras
from keras import ops
from keras.optimizers.schedules import LearningRateSchedule

from tfgda import keras_internals
from tfgda.errors import check_number
from tfgda.schedules import Demon


class ScheduledMomentum(keras.optimizers.Optimizer):
    """Its schedule is at `iterations + step_offset`. A federation's clients set the offset."""

    def __init__(self, learning_rate: Any, momentum: Any, **kwargs: Any) -> None:
        super().__init__(learning_rate, **kwargs)
        if isinstance(momentum, dict):
            momentum = keras.optimizers.schedules.deserialize(momentum)
        self.is_scheduled = isinstance(momentum, LearningRateSchedule)
        self.momentum: Any = (
            momentum if self.is_scheduled else check_number("momentum", momentum, 1)
        )

    def build(self, variables: Sequence[Any]) -> None:
        if not self.built:
            super().build(variables)
            self.step_offset = self.add_variable((), dtype="int32", name="step_offset")
            self._build_slots(variables)

    def _build_slots(self, variables: Sequence[Any]) -> None:
        raise NotImplementedError

    def _momentum(self, dtype: str) -> Any:
        step = ops.cast(self.iterations, "int32") + self.step_offset
        return ops.cast(self.momentum(step) if self.is_scheduled else self.momentum, dtype)


@keras.saving.register_keras_serializable(package="tfgda")
class UnifiedMomentum(ScheduledMomentum):
    """SGD with v ← βv − ηg and w ← w + v + sβ(v − the old v), of Yang, Lin and Li (2016).

    Args:
        learning_rate: η.
        momentum: β, a number or a schedule.
        lookahead: s. 0 is the heavy ball, 1 is Nesterov's method, and 1/(1 − β) is plain SGD at
            the rate η/(1 − β).
        **kwargs: those of all Keras optimizers.
    """

    def __init__(
        self, learning_rate: Any = 0.01, momentum: Any = 0.9, lookahead: float = 0.0, **kwargs: Any
    ) -> None:
        super().__init__(learning_rate, momentum, **kwargs)
        self.lookahead = check_number("lookahead", lookahead)

    def _build_slots(self, variables: Sequence[Any]) -> None:
        self._velocities = self.add_optimizer_variables(variables, "velocity")

    def update_step(self, gradient: Any, variable: Any, learning_rate: Any) -> None:
        slot = self._velocities[keras_internals.slot_index(self, variable)]
        beta, old = self._momentum(variable.dtype), ops.convert_to_tensor(slot) * 1
        gradient = ops.convert_to_tensor(ops.cast(gradient, variable.dtype), sparse=False)
        new = beta * old - ops.cast(learning_rate, variable.dtype) * gradient
        self.assign_add(variable, new + self.lookahead * beta * (new - old))
        self.assign(slot, new)

    def get_config(self) -> dict[str, Any]:
        momentum = keras.saving.serialize_keras_object(self.momentum)
        return super().get_config() | {"momentum": momentum, "lookahead": self.lookahead}


@keras.saving.register_keras_serializable(package="tfgda")
class DemonSGD(UnifiedMomentum):
    """SGD whose `momentum` decays over `total_steps` as `schedules.Demon`."""

    def __init__(
        self, learning_rate: Any = 0.01, momentum: float = 0.9, *, total_steps: int, **kwargs: Any
    ) -> None:
        super().__init__(learning_rate, Demon(momentum, total_steps), **kwargs)

    def get_config(self) -> dict[str, Any]:
        start, steps = self.momentum.initial_momentum, self.momentum.total_steps
        return super().get_config() | {"momentum": start, "total_steps": steps}


@keras.saving.register_keras_serializable(package="tfgda")
class DemonAdam(ScheduledMomentum):
    """Adam with m ← βm + g, whose β decays from `beta_1` over `total_steps` as `schedules.Demon`.

    m is a sum and not a mean, so early steps are about 1/(1 − `beta_1`) times as long as Adam's.
    """

    def __init__(
        self,
        learning_rate: Any = 1e-4,
        beta_1: float = 0.9,
        beta_2: float = 0.999,
        epsilon: float = 1e-7,
        *,
        total_steps: int,
        **kwargs: Any,
    ) -> None:
        super().__init__(learning_rate, Demon(beta_1, total_steps), **kwargs)
        self.beta_2 = check_number("beta_2", beta_2, 1 - 1e-6)
        self.epsilon = check_number("epsilon", epsilon)

    def _build_slots(self, variables: Sequence[Any]) -> None:
        self._sums, self._squares = self.add_optimizer_variables(variables, ["sum", "square"])

    def update_step(self, gradient: Any, variable: Any, learning_rate: Any) -> None:
        index = keras_internals.slot_index(self, variable)
        total, square = self._sums[index], self._squares[index]
        gradient = ops.convert_to_tensor(ops.cast(gradient, variable.dtype), sparse=False)
        self.assign(total, self._momentum(variable.dtype) * total + gradient)
        self.assign_add(square, (ops.square(gradient) - square) * (1 - self.beta_2))
        seen = 1 - ops.power(self.beta_2, ops.cast(self.iterations + 1, variable.dtype))
        rate = ops.cast(learning_rate, variable.dtype) * ops.sqrt(seen)
        self.assign_sub(variable, rate * total / (ops.sqrt(square) + self.epsilon))

    def get_config(self) -> dict[str, Any]:
        start, steps = self.momentum.initial_momentum, self.momentum.total_steps
        own = {"beta_2": self.beta_2, "epsilon": self.epsilon}
        return super().get_config() | own | {"beta_1": start, "total_steps": steps}
