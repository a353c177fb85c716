"""A Keras optimizer as a pure function, with its state passed in and out."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from federated.weights import Tensor, Weights
from tfgda import keras_internals
from tfgda.errors import InputError, check_number
from tfgda.optimizers import FAST
from tfgda.optimizers.momentum import ScheduledMomentum

State = tuple[tuple[Tensor, ...], ...]

# No optimizer starts a slot at a value like this unless it copies a weight.
_MARK = 1000.5


def without_loss_scale(optimizer: Any) -> Any:
    scaled = isinstance(optimizer, keras.optimizers.LossScaleOptimizer)
    return optimizer.inner_optimizer if scaled else optimizer


def _optimizer_of(optimizer: Any, variable: Any) -> Any:
    if isinstance(optimizer, FAST):
        return optimizer.optimizer_of(variable)
    if isinstance(optimizer, keras.optimizers.MultiOptimizer):
        return keras_internals.routed_optimizer(optimizer, variable)
    return optimizer


class _Part:
    """A plain optimizer, and the trainable weights at `positions`, which it steps."""

    def __init__(self, optimizer: Any, weights: Sequence[Any], positions: list[int]) -> None:
        self.optimizer, self.positions = optimizer, positions
        self.schedule = keras_internals.schedule_of(optimizer)
        if self.schedule is None and not isinstance(optimizer.learning_rate, keras.Variable):
            raise InputError("The learning rate must be a number or a LearningRateSchedule.")
        self._weights = [weights[position] for position in positions]
        self.copy = self._built_on_marked_weights()
        self._rate = self.copy.learning_rate
        self._slots = [variable for variable in self.copy.variables if variable is not self._rate]
        self._start = [variable.numpy() for variable in self._slots]

    def _built_on_marked_weights(self) -> Any:
        """The marks show which slots start as a copy of a weight, as schedule-free ones do."""
        saved = [np.array(weight.numpy()) for weight in self._weights]
        try:
            for index, weight in enumerate(self._weights):
                weight.assign(np.full(weight.shape, _MARK + index, weight.dtype))
            return keras_internals.stateless_copy(self.optimizer, self._weights)
        finally:
            for weight, value in zip(self._weights, saved, strict=True):
                weight.assign(value)

    def initial_state(self, weights: Sequence[Tensor]) -> tuple[Tensor, ...]:
        copied = {_MARK + index: tensor for index, tensor in enumerate(weights)}

        def initial(slot: Any, start: np.ndarray) -> Tensor:
            if not start.size or (start != start.flat[0]).any():
                return ops.convert_to_tensor(start)
            # One value throughout need not be stored in the program.
            value = start.flat[0].item()
            return copied[value] if value in copied else ops.full(start.shape, value, slot.dtype)

        return tuple(map(initial, self._slots, self._start))

    def apply(
        self,
        state: Sequence[Tensor],
        weights: list[Tensor],
        gradient: list[Tensor],
        rate: Tensor,
        step: Tensor,
    ) -> tuple[tuple[Tensor, ...], list[Tensor]]:
        values = zip((*self._slots, *self._weights), (*state, *weights), strict=True)
        with keras.StatelessScope([*values, (self._rate, rate)]) as scope:
            if isinstance(self.copy, ScheduledMomentum):
                self.copy.step_offset.assign(step - ops.cast(self.copy.iterations, "int32"))
            self.copy.apply(gradient, self._weights)
        current = scope.get_current_value
        return tuple(map(current, self._slots)), list(map(current, self._weights))


class PureOptimizer:
    """FAST and `MultiOptimizer` have several parts, and so several rates; the head's is first.

    Args:
        given: a Keras optimizer, which is left as it is.
        weights: the variables that it steps.
        user: who steps with it, for messages.

    Attributes:
        loss_scale: the factor on the loss with which a client starts, or None.
    """

    def __init__(self, given: Any, weights: Sequence[Any], user: str) -> None:
        self.keras_optimizer, optimizer = given, without_loss_scale(given)
        self.loss_scale = optimizer.loss_scale_factor if optimizer is given else given.initial_scale
        owners = [_optimizer_of(optimizer, weight) for weight in weights]
        for setting in ("use_ema", "gradient_accumulation_steps"):
            if any(getattr(owner, setting) for owner in owners):
                raise InputError(
                    f"{user} cannot train with an optimizer's {setting}, which relies on the loop "
                    "of Keras's fit. Leave it unset."
                )
        self._parts = [
            _Part(owner, weights, [index for index, own in enumerate(owners) if own is owner])
            for owner in dict.fromkeys(reversed(owners))
        ]
        self.base_rates()  # refuses a negative one before any training

    @property
    def optimizers(self) -> list[Any]:
        return [part.optimizer for part in self._parts]

    @property
    def copies(self) -> list[Any]:
        """Those of the `optimizers` that take the steps."""
        return [part.copy for part in self._parts]

    @property
    def follows_steps(self) -> bool:
        """Whether a rate or a momentum depends on how far the run is."""
        return any(p.schedule or getattr(p.optimizer, "is_scheduled", False) for p in self._parts)

    def base_rates(self) -> np.ndarray:
        """Each part's rate as callbacks have left it, or 1 as the factor of a schedule."""
        rates = (1.0 if p.schedule else p.optimizer.learning_rate.numpy() for p in self._parts)
        return np.array([check_number("The optimizer's learning_rate", float(r)) for r in rates])

    def set_base_rates(self, rates: Sequence[float]) -> None:
        for part, rate in zip(self._parts, rates, strict=True):
            if not part.schedule:
                part.optimizer.learning_rate.assign(rate)

    def show_step(self, step: int) -> None:
        """Moves the Keras optimizer's schedules to a step of the whole run."""
        for part in self._parts:
            if part.schedule:
                part.optimizer.iterations.assign(step)

    def rates(self, factors: Tensor, step: Tensor) -> list[Tensor]:
        """Each part's learning rate at a step of the whole run."""
        step = ops.cast(step, "int32")
        return [
            factors[index] * (ops.cast(part.schedule(step), "float32") if part.schedule else 1.0)
            for index, part in enumerate(self._parts)
        ]

    def initial_state(self, weights: Weights) -> State:
        return tuple(
            part.initial_state([weights.tensors[position] for position in part.positions])
            for part in self._parts
        )

    def apply(
        self,
        state: State,
        weights: Weights,
        gradient: Weights,
        rates: Sequence[Tensor],
        step: Tensor,
    ) -> tuple[State, Weights]:
        """Keras's own clipping, weight decay, update and constraints, at a `step` of the run."""
        states, stepped = [], dict[int, Tensor]()
        for part, own, rate in zip(self._parts, state, rates, strict=True):
            tensors = ([w.tensors[at] for at in part.positions] for w in (weights, gradient))
            own, new = part.apply(own, next(tensors), next(tensors), rate, ops.cast(step, "int32"))
            states.append(own)
            stepped.update(zip(part.positions, new, strict=True))
        return tuple(states), Weights(stepped[position] for position in sorted(stepped))
