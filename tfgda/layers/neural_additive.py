"""A neural additive model (Agarwal et al., 2021) as one layer."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from tfgda.errors import InputError, check_count


class _Networks(keras.Layer):
    """A small network for each term, with all of them in one batched product for each depth."""

    def __init__(self, terms: int, widths: Sequence[int], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.kernels, self.biases = [], []
        for depth, (fan_in, fan_out) in enumerate(itertools.pairwise(widths)):
            # Zeros at the end, so that a term stays flat until the data bends it.
            limit = math.sqrt(3 / fan_in) * (depth < len(widths) - 2)
            start = keras.initializers.RandomUniform(-limit, limit) if limit else "zeros"
            self.kernels.append(
                self.add_weight((terms, fan_in, fan_out), start, name=f"kernel_{depth}")
            )
            if limit:
                # The first biases spread the kinks over a standardized input's range.
                start = "zeros" if depth else keras.initializers.RandomUniform(-1.5, 1.5)
                self.biases.append(
                    self.add_weight((terms, 1, fan_out), start, name=f"bias_{depth}")
                )
        self.built = True

    def call(self, x: Any) -> Any:
        """From and to (terms, rows, width)."""
        for kernel, bias in zip(self.kernels, self.biases, strict=False):
            x = ops.relu(ops.matmul(x, kernel) + bias)
        return ops.matmul(x, self.kernels[-1])


@keras.saving.register_keras_serializable(package="tfgda")
class NeuralAdditive(keras.Layer):
    """A bias, plus a small network's output for each input and for each of the `pairs`.

    Give it standardized inputs. Axes before the last are kept, such as one for a list to rank.

    Args:
        units: of the output: logits or quantities.
        hidden_units: of each network's layers.
        pairs: the positions of inputs that also get a network together, as in `[(0, 3)]`.
        **kwargs: those of all Keras layers.
    """

    def __init__(
        self,
        units: int = 1,
        hidden_units: Sequence[int] = (32, 16),
        pairs: Sequence[tuple[int, int]] = (),
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.units = check_count("units", units)
        if not isinstance(hidden_units, Sequence):
            raise InputError(f"hidden_units must be like (32, 16), got {hidden_units!r}.")
        self.hidden_units = tuple(check_count("Each of hidden_units", n) for n in hidden_units)
        if any(np.shape(pair) != (2,) for pair in pairs):
            raise InputError(f"pairs must be like [(0, 3), (1, 2)], got {pairs!r}.")
        self.pairs = tuple(tuple(check_count("A position", at, 0) for at in pair) for pair in pairs)

    def build(self, input_shape: Sequence[Any]) -> None:
        inputs, widths = input_shape[-1], (*self.hidden_units, self.units)
        if self.pairs and np.max(self.pairs) >= inputs:
            raise InputError(
                f"pairs names input {np.max(self.pairs)}, but the last is {inputs - 1}."
            )
        policy = {"dtype": self.dtype_policy}
        self.singles = _Networks(inputs, (1, *widths), name="singles", **policy)
        if self.pairs:
            self.doubles = _Networks(len(self.pairs), (2, *widths), name="doubles", **policy)
        self.bias = self.add_weight((self.units,), "zeros", name="bias")

    def terms(self, inputs: Any) -> Any:
        """Of shape (rows, inputs + pairs, units). With the bias they add up to the output."""
        columns = ops.transpose(ops.reshape(inputs, (-1, inputs.shape[-1])))
        terms = [self.singles(columns[..., None])]
        if self.pairs:
            both = ops.take(columns, np.array(self.pairs, "int32"), axis=0)
            terms.append(self.doubles(ops.transpose(both, (0, 2, 1))))
        return ops.transpose(ops.concatenate(terms), (1, 0, 2))

    def call(self, inputs: Any) -> Any:
        total = ops.sum(self.terms(inputs), axis=1) + self.bias
        return ops.reshape(total, (*ops.shape(inputs)[:-1], self.units))

    def compute_output_shape(self, input_shape: Sequence[Any]) -> Any:
        return (*input_shape[:-1], self.units)

    def get_config(self) -> dict[str, Any]:
        own = ("units", "hidden_units", "pairs")
        return super().get_config() | {name: getattr(self, name) for name in own}
