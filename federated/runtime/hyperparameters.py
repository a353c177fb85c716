"""Numeric settings as arguments of programs, so that runs which differ in them compile once."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import keras
import numpy as np
from keras import ops

from federated.weights import Tensor
from tfgda.swapping import swapped


class Hyperparameter(NamedTuple):
    """An attribute that holds numbers. While a program is traced, it holds a tensor instead."""

    owner: Any
    name: str
    tested: bool = False  # whether the owner's code also asks if it is 0
    whole: bool = False


class _Tested:
    """A tensor whose sign is known in tracing. A setting of 0 then gets a program of its own."""

    def __init__(self, tensor: Tensor, value: float) -> None:
        self._tensor, self._value = tensor, value

    def __bool__(self) -> bool:
        return bool(self._value)

    def __gt__(self, other: Any) -> bool:
        return self._value > other

    def __ne__(self, other: Any) -> bool:
        return self._value != other

    def __mul__(self, other: Tensor) -> Tensor:
        return ops.cast(self._tensor, other.dtype) * other

    def __rtruediv__(self, other: float) -> Tensor:
        return other / self._tensor

    def __jax_array__(self) -> Tensor:
        return self._tensor

    def __tf_tensor__(self, dtype: Any = None, name: Any = None) -> Tensor:
        return ops.cast(self._tensor, dtype or self._tensor.dtype)


class Hyperparameters:
    """`vector` holds the settings as they were when they were last read."""

    def __init__(
        self, hyperparameters: Sequence[Hyperparameter], to_device: Callable[[np.ndarray], Tensor]
    ) -> None:
        self._settings, self._to_device = hyperparameters, to_device
        self.read()

    def read(self) -> None:
        self._values = [
            np.asarray(getattr(setting.owner, setting.name)) for setting in self._settings
        ]
        flat = np.concatenate([[], *map(np.ravel, self._values)])
        self.vector = self._to_device(flat.astype(keras.config.floatx()))

    def reading(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """`function` with one more argument, the `vector` of this run or of one like it."""

        def run(*arguments: Tensor) -> Sequence[Tensor]:
            start, vector = 0, arguments[-1]
            with contextlib.ExitStack() as undo:
                for setting, value in zip(self._settings, self._values, strict=True):
                    tensor = ops.reshape(vector[start : start + value.size], value.shape)
                    start += value.size
                    if setting.whole:
                        tensor = ops.cast(tensor, "int32")
                    stand_in = _Tested(tensor, value.item()) if setting.tested else tensor
                    undo.enter_context(swapped(setting.owner, setting.name, stand_in))
                return function(*arguments[:-1])

        return run
