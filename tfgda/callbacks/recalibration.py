"""Measures the feature normalization's statistics afresh."""

from typing import Any

import keras
import numpy as np

from tfgda import keras_internals
from tfgda.callbacks import scoring
from tfgda.errors import InputError
from tfgda.layers import FeatureNormalization


class Recalibration(keras.callbacks.Callback):
    """Sets the statistics for inference from `x`, before each validation and when `fit` ends.

    Args:
        x: a few hundred training inputs or more, with the classes mixed as in training.
    """

    def __init__(self, x: Any) -> None:
        super().__init__()
        self._x = x

    def set_model(self, model: keras.Model) -> None:
        if hasattr(model, "history"):
            scoring.run_before_scoring(model.history, self)
        if model is self.model:
            return
        super().set_model(model)
        found = [one for one in model.layers if isinstance(one, FeatureNormalization)]
        if len(found) != 1 or not keras_internals.is_graph(model):
            raise InputError(
                "Recalibration needs a Sequential or Functional model with one "
                "FeatureNormalization among its own layers. Use tfgda.adapt(..., normalize=True)."
            )
        self._layer = found[0]
        inputs = model.inputs[0] if len(model.inputs) == 1 else model.input
        self._features = keras.Model(inputs, self._layer.input)

    def _recalibrate(self) -> None:
        features = self._features.predict(self._x, batch_size=64, verbose=0)
        self._layer.recalibrate(np.asarray(features, "float32"))

    def on_test_begin(self, logs: Any = None) -> None:
        self._recalibrate()

    def on_train_end(self, logs: Any = None) -> None:
        self._recalibrate()
