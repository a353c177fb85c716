"""The model's Keras optimizer as a pure function, with state that starts fresh for each client."""

from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from federated.weights import Tensor, Weights
from tfgda import keras_internals
from tfgda.errors import InputError, check_number


def is_plain_sgd(optimizer: Any) -> bool:
    return type(optimizer) is keras.optimizers.SGD and not optimizer.momentum


def _check(optimizer: Any) -> None:
    if isinstance(optimizer, keras.optimizers.LossScaleOptimizer | keras.optimizers.MultiOptimizer):
        raise InputError(
            f"Clients cannot train with a {type(optimizer).__name__}. Compile the model with a "
            "single plain optimizer, and not in mixed_float16."
        )
    for setting in ("use_ema", "gradient_accumulation_steps", "loss_scale_factor"):
        if getattr(optimizer, setting):
            raise InputError(f"Clients cannot train with an optimizer's {setting}. Leave it unset.")
    if keras_internals.schedule_of(optimizer) is None and not isinstance(
        optimizer.learning_rate, keras.Variable
    ):
        raise InputError("The learning rate must be a number or a LearningRateSchedule.")


class ClientOptimizer:
    def __init__(self, model: Any) -> None:
        _check(model.optimizer)
        self.keras_optimizer = model.optimizer
        self.schedule = keras_internals.schedule_of(model.optimizer)
        self.base_rate()  # refuses a negative one before any training
        self._weights = model.trainable_weights
        self._copy = keras_internals.stateless_copy(model.optimizer, self._weights)
        self._rate = self._copy.learning_rate
        self._slots = [variable for variable in self._copy.variables if variable is not self._rate]
        self._start = [variable.numpy() for variable in self._slots]

    def base_rate(self) -> float:
        """The rate as callbacks have left it, or 1 as the factor of a schedule."""
        rate = 1.0 if self.schedule else float(self.keras_optimizer.learning_rate.numpy())
        return check_number("The optimizer's learning_rate", rate)

    def rate(self, factor: Tensor, step: Tensor) -> Tensor:
        """The learning rate at a step of the whole run."""
        if self.schedule is None:
            return factor
        return factor * ops.cast(self.schedule(ops.cast(step, "int32")), "float32")

    def initial_state(self) -> tuple[Tensor, ...]:
        # Most slots start at one value throughout, which need not be stored in the program.
        return tuple(
            ops.full(start.shape, start.flat[0], slot.dtype)
            if start.size and (start == start.flat[0]).all()
            else ops.convert_to_tensor(start)
            for slot, start in zip(self._slots, self._start, strict=True)
        )

    def apply(
        self, state: Sequence[Tensor], weights: Weights, gradient: Weights, rate: Tensor
    ) -> tuple[tuple[Tensor, ...], Weights]:
        """One step of Keras's own code: clipping, weight decay, the update and constraints."""
        variables, tensors = (*self._slots, *self._weights), (*state, *weights.tensors)
        with keras.StatelessScope(
            [*zip(variables, tensors, strict=True), (self._rate, rate)]
        ) as scope:
            self._copy.apply(list(gradient.tensors), self._weights)
        current = scope.get_current_value
        return tuple(map(current, self._slots)), Weights(map(current, self._weights))
