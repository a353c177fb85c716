"""First values for the kernel of a new head."""

from collections.abc import Callable, Sequence
from typing import Any

import keras
from keras import initializers, ops

from tfgda.errors import check_number

__all__ = ["SameRows"]


@keras.saving.register_keras_serializable(package="tfgda")
class SameRows(initializers.Initializer):
    """One normal vector for every class, so that all classes start equally likely.

    The thesis's rows are the columns of a Keras kernel.

    >>> kernel = SameRows()((3, 2))
    >>> bool(ops.all(kernel[:, 0] == kernel[:, 1]))
    True
    """

    def __init__(self, stddev: float = 1.0, seed: int | None = None) -> None:
        self.stddev = check_number("stddev", stddev)
        self.seed = seed
        self._normal = initializers.RandomNormal(0.0, stddev, seed)

    def __call__(self, shape: Sequence[int], dtype: Any = None) -> Any:
        return ops.repeat(self._normal((*shape[:-1], 1), dtype), shape[-1], axis=-1)

    def get_config(self) -> dict[str, Any]:
        return {"stddev": self.stddev, "seed": self.seed}


HEADS: dict[str, Callable[[], initializers.Initializer]] = {
    "zeros": initializers.Zeros,
    "small": lambda: initializers.RandomNormal(stddev=1e-6),
    "same_rows": SameRows,
    "xavier": initializers.GlorotUniform,
    "kaiming": lambda: initializers.VarianceScaling(2.0, "fan_in", "untruncated_normal"),
    "kaiming_fan_out": lambda: initializers.VarianceScaling(2.0, "fan_out", "untruncated_normal"),
}
