"""How much of the source task survives (Varno's thesis, section 6.4.1)."""

from collections.abc import Sequence
from typing import Any

import keras
from keras.activations import linear

from tfgda.callbacks import scoring
from tfgda.callbacks.steps import Measurement
from tfgda.transfer.metrics import for_task
from tfgda.transfer.model import adapted


class Forgetting(Measurement):
    """Logs `source_accuracy`: the source task, through today's backbone and the source head.

    Args:
        source_data: `(x, y)` or a dataset of the source task.
        every: the steps between measurements. By default the Fibonacci numbers.
        metrics: others to log as `source_*`, as for `compile`.
    """

    def __init__(
        self, source_data: Any, *, every: int | None = None, metrics: Sequence[Any] = ("accuracy",)
    ) -> None:
        super().__init__(every)
        self._data, self._metrics = source_data, list(metrics)

    def on_train_begin(self, logs: Any = None) -> None:
        self._source = adapted(self.model, "Forgetting").source_model()
        last = self.model.source_head.layers[-1]
        metrics = self._metrics
        if getattr(last, "activation", None) is linear:  # or else it gives probabilities
            is_binary = self._source.outputs[0].shape[1:] == (1,)
            metrics = for_task("binary" if is_binary else "multiclass", metrics)
        # Keras evaluates only with a loss, and the source task's is not known.
        self._source.compile(None, lambda _, outputs: 0 * keras.ops.sum(outputs), metrics=metrics)
        super().on_train_begin(logs)

    def _measure(self) -> dict[str, float]:
        adapted(self.model, "Forgetting")  # on JAX, reading `model` brings its weights up to date
        result = scoring.scores(self._source, self._data)
        return {f"source_{name}": value for name, value in result.items() if name != "loss"}
