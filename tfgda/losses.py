"""Keras losses."""

from typing import Any

import keras
from keras import ops

from tfgda.errors import InputError, check_number

__all__ = ["ApproxNDCG"]


@keras.saving.register_keras_serializable(package="tfgda")
class ApproxNDCG(keras.Loss):
    """One minus the NDCG of a list, with ranks made smooth (Qin, Liu and Li, 2010).

    Labels are relevances of shape (lists, items), with −1 at padding. Scores may have a last
    axis of 1. A list with nothing relevant has a loss of 0.

    Args:
        temperature: the difference of scores over which a rank changes.
        **kwargs: those of all Keras losses.
    """

    def __init__(self, temperature: float = 0.1, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.temperature = check_number("temperature", temperature, positive=True)

    def call(self, y_true: Any, y_pred: Any) -> Any:
        labels, scores = (t[..., 0] if len(t.shape) == 3 else t for t in (y_true, y_pred))
        if len(scores.shape) != 2 or scores.shape[1] == 1:
            raise InputError(
                f"Expected a score for each item of a list, got shape {y_pred.shape}. Give inputs "
                "of shape (lists, items, features) to a NeuralAdditive or Dense layer."
            )
        real = ops.cast(labels >= 0, scores.dtype)
        gains = real * (ops.power(2.0, labels) - 1)
        above = ops.sigmoid((scores[:, None] - scores[..., None]) / self.temperature)
        # An item is half above itself.
        ranks = 0.5 + ops.maximum(ops.sum(above * real[:, None], axis=-1), 0.5)
        best_ranks = ops.cumsum(ops.ones_like(gains), axis=-1)
        best = ops.sum(-ops.sort(-gains, axis=-1) / ops.log2(1 + best_ranks), axis=-1)
        return ops.divide_no_nan(best - ops.sum(gains / ops.log2(1 + ranks), axis=-1), best)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"temperature": self.temperature}
