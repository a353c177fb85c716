"""Mixtures in which every expert sees every example."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from tfgda.errors import InputError, check_count, check_number


def squared_variation(values: Any) -> Any:
    """The variance over the squared mean."""
    return ops.var(values) / (ops.square(ops.mean(values)) + 1e-10)


def glorot(fan_in: int, fan_out: int) -> keras.Initializer:
    """Keras's own would count a stack of kernels as one wider kernel."""
    limit = math.sqrt(6 / (fan_in + fan_out))
    return keras.initializers.RandomUniform(-limit, limit)


@keras.saving.register_keras_serializable(package="tfgda")
class MixtureOfExperts(keras.Layer):
    """The experts' outputs, weighted by a softmax gate (Jacobs et al., 1991).

    >>> MixtureOfExperts(3, experts=4, hidden_units=16)(ops.ones((2, 5))).shape[1]
    3

    Args:
        units: of the output.
        experts: how many.
        hidden_units: of each expert's one hidden layer. Without, an expert is one dense layer.
        activation: of that hidden layer, or else of the output. By default ReLU, or none.
        balance: the weight, in training, of a loss that is least when the experts are used alike.
        **kwargs: those of all Keras layers.
    """

    def __init__(
        self,
        units: int,
        experts: int = 8,
        *,
        hidden_units: int | None = None,
        activation: Any = None,
        balance: float = 0.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.units, self.experts = check_count("units", units), check_count("experts", experts)
        self.hidden_units = (
            None if hidden_units is None else check_count("hidden_units", hidden_units)
        )
        self.activation = keras.activations.get(activation or ("relu" if hidden_units else None))
        self.balance = check_number("balance", balance)
        self.supports_masking = True

    @property
    def _gate_width(self) -> int:
        return self.experts

    def build(self, input_shape: Sequence[Any]) -> None:
        widths = [input_shape[-1], *filter(None, [self.hidden_units]), self.units]
        self.kernels, self.biases = [], []
        for index, shape in enumerate(itertools.pairwise(widths)):
            self.kernels.append(
                self.add_weight((self.experts, *shape), glorot(*shape), name=f"kernel_{index}")
            )
            self.biases.append(
                self.add_weight((self.experts, 1, shape[1]), "zeros", name=f"bias_{index}")
            )
        self.gate_kernel = self.add_weight((widths[0], self._gate_width), name="gate_kernel")
        self.gate_bias = self.add_weight((self._gate_width,), "zeros", name="gate_bias")

    def _run_experts(self, x: Any) -> Any:
        """From rows that all experts see, or a batch of rows for each, to a batch for each."""
        first = "td,edu->etu" if len(x.shape) == 2 else "etd,edu->etu"
        x = self.activation(ops.einsum(first, x, self.kernels[0]) + self.biases[0])
        return ops.matmul(x, self.kernels[1]) + self.biases[1] if self.hidden_units else x

    def _logits(self, x: Any) -> Any:
        # Routing is unstable in half precision.
        return ops.cast(ops.matmul(x, self.gate_kernel) + self.gate_bias, "float32")

    def gates(self, x: Any) -> Any:
        """For a matrix of inputs, each expert's weight in the last axis."""
        return ops.softmax(self._logits(x))

    def _rows(self, inputs: Any, mask: Any) -> tuple[Any, Any]:
        """The inputs as a matrix, and a column that is 0 at padding and otherwise 1."""
        rows = ops.reshape(inputs, (-1, inputs.shape[-1]))
        real = ops.ones_like(rows[:, :1]) if mask is None else ops.reshape(mask, (-1, 1))
        return rows, ops.cast(real, "float32")

    def _mix(self, rows: Any, real: Any, training: bool) -> Any:
        gates, outputs = self.gates(rows), self._run_experts(rows)
        if training and self.balance:
            by_row = ops.sum(gates, axis=1) if len(gates.shape) == 3 else gates
            importance = ops.sum(real * by_row, axis=0)
            self.add_loss(self.balance * squared_variation(importance))
        equation = "te,etu->tu" if len(gates.shape) == 2 else "tge,etu->gtu"
        return ops.einsum(equation, ops.cast(gates, outputs.dtype), outputs)

    def _shaped_like(self, rows: Any, inputs: Any) -> Any:
        return ops.reshape(rows, (*ops.shape(inputs)[:-1], self.units))

    def call(self, inputs: Any, mask: Any = None, training: bool = False) -> Any:
        return self._shaped_like(self._mix(*self._rows(inputs, mask), training), inputs)

    def compute_output_shape(self, input_shape: Sequence[Any]) -> Any:
        return (*input_shape[:-1], self.units)

    def get_config(self) -> dict[str, Any]:
        own = {n: getattr(self, n) for n in ("units", "experts", "hidden_units", "balance")}
        return (
            super().get_config()
            | own
            | {"activation": keras.activations.serialize(self.activation)}
        )


@keras.saving.register_keras_serializable(package="tfgda")
class HierarchicalMixtureOfExperts(MixtureOfExperts):
    """One gate weights `groups`, and another in each its experts (Jordan and Jacobs, 1994).

    `experts` counts those of all groups. The other arguments are those of `MixtureOfExperts`.
    """

    def __init__(self, units: int, experts: int = 8, *, groups: int = 2, **kwargs: Any) -> None:
        super().__init__(units, experts, **kwargs)
        self.groups = check_count("groups", groups)
        if experts % groups:
            raise InputError(f"{experts} experts do not make {groups} equal groups. Change one.")

    @property
    def _gate_width(self) -> int:
        return self.groups + self.experts

    def gates(self, x: Any) -> Any:
        top, inner = ops.split(self._logits(x), [self.groups], axis=-1)
        inner = ops.reshape(inner, (-1, self.groups, self.experts // self.groups))
        return ops.reshape(ops.softmax(top)[..., None] * ops.softmax(inner), (-1, self.experts))

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"groups": self.groups}


@keras.saving.register_keras_serializable(package="tfgda")
class MultiGateMixtureOfExperts(MixtureOfExperts):
    """Shared experts, with a gate and an output for each of the `tasks` (Ma et al., 2018).

    The other arguments are those of `MixtureOfExperts`.
    """

    def __init__(self, units: int, experts: int = 8, *, tasks: int = 2, **kwargs: Any) -> None:
        super().__init__(units, experts, **kwargs)
        self.tasks = check_count("tasks", tasks)

    @property
    def _gate_width(self) -> int:
        return self.tasks * self.experts

    def gates(self, x: Any) -> Any:
        return ops.softmax(ops.reshape(self._logits(x), (-1, self.tasks, self.experts)))

    def call(self, inputs: Any, mask: Any = None, training: bool = False) -> Any:
        mixed = self._mix(*self._rows(inputs, mask), training)
        return [self._shaped_like(mixed[task], inputs) for task in range(self.tasks)]

    def compute_mask(self, inputs: Any, previous_mask: Any) -> Any:
        return None if previous_mask is None else [previous_mask] * self.tasks

    def compute_output_shape(self, input_shape: Sequence[Any]) -> Any:
        return [super().compute_output_shape(input_shape)] * self.tasks

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"tasks": self.tasks}
