"""The size of the head, and of the gradient that it sends into the backbone."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from tfgda import backend
from tfgda.callbacks.steps import Measurement
from tfgda.transfer.model import adapted


class Norms(Measurement):
    """Logs `head_norm`, of the head's kernel, and `gradient_norm`, at the backbone's output.

    Both are Frobenius norms. The gradient is that of a training step on `batch`, which is not
    taken: the model and its random streams stay as they are.

    Args:
        batch: one batch `(x, y)` of training data. Without it only `head_norm` is logged.
        every: the steps between measurements. By default the Fibonacci numbers.
    """

    def __init__(self, batch: Sequence[Any] | None = None, *, every: int | None = None) -> None:
        super().__init__(every)
        self._batch = batch

    def _measure(self) -> dict[str, float]:
        model = adapted(self.model, "Norms")
        values = {"head_norm": float(np.linalg.norm(model.head.kernel.numpy().astype("float64")))}
        if self._batch is not None:
            x, y = keras.tree.map_structure(ops.convert_to_tensor, tuple(self._batch))
            with keras.StatelessScope():
                gradient = backend.gradient(
                    lambda features: model.compute_loss(x, y, model._from_features(features, True)),
                    model.backbone(x, training=True),
                )
            values["gradient_norm"] = float(np.linalg.norm(np.asarray(gradient, "float64")))
        return values
