"""Keras's metrics for a model that outputs logits."""

import functools
from typing import Any

import keras
from keras import metrics, ops

from tfgda import keras_internals

# Names that Keras would resolve by the outputs' shape, and then divide at 0.5.
_BINARY_ACCURACY = ("accuracy", "acc")
# Margins are taken of scores, and the largest score is the largest probability.
_OF_SCORES = ("hinge", "categoricalaccuracy")


@keras.saving.register_keras_serializable(package="tfgda")
class OnProbabilities(metrics.Metric):
    """Gives a `metric` the softmax or the sigmoid of the logits."""

    def __init__(self, metric: Any, activation: str) -> None:
        super().__init__(name=metric.name, dtype=metric.dtype)
        self.metric, self.activation = metric, activation
        keras_internals.take_direction(self, metric)

    def update_state(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> None:
        probabilities = getattr(ops, self.activation)(y_pred)
        self.metric.update_state(y_true, probabilities, sample_weight=sample_weight)

    def result(self) -> Any:
        return self.metric.result()

    def reset_state(self) -> None:
        self.metric.reset_state()

    def get_config(self) -> dict[str, Any]:
        metric = keras.saving.serialize_keras_object(self.metric)
        return {"metric": metric, "activation": self.activation}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "OnProbabilities":
        return cls(**keras.saving.deserialize_keras_object(config))


def _takes_probabilities(metric: Any) -> bool:
    """A stock metric does, unless it was set up for logits. A user's own gets the outputs."""
    inner = (
        keras_internals.metric_function(metric)
        if type(metric) is metrics.MeanMetricWrapper
        else None
    )
    name = getattr(inner, "__name__", type(inner or metric).__name__).replace("_", "").lower()
    if not (inner or metric).__module__.startswith("keras.") or name.endswith(_OF_SCORES):
        return False
    config = {} if inner else metric.get_config()
    given = keras.tree.flatten([config.get("threshold"), config.get("thresholds")])
    at_logit_0 = [value for value in given if value is not None] == [0]
    for_logits = getattr(inner, "from_logits", False) or keras_internals.takes_logits(metric)
    return not (at_logit_0 or for_logits)


def _on_logits(activation: str, given: Any) -> Any:
    if given is None:
        return None
    if isinstance(given, str) and given.lower() in _BINARY_ACCURACY:
        return metrics.BinaryAccuracy(given, threshold=0.0) if activation == "sigmoid" else given
    metric = metrics.get(given)
    if not isinstance(metric, metrics.Metric):
        name = getattr(metric, "name", None) or getattr(metric, "__name__", None)
        metric = metrics.MeanMetricWrapper(metric, name=name)
    if not _takes_probabilities(metric):
        return given
    if isinstance(given, str):
        metric.name = given
    return OnProbabilities(metric, activation)


def for_task(task: str, given: Any) -> Any:
    """The task's metrics if none are `given`."""
    if given is None:
        given = ["mae" if task == "regression" else "accuracy"]
    if task == "regression":
        return given
    activation = "softmax" if task == "multiclass" else "sigmoid"
    return keras.tree.map_structure(functools.partial(_on_logits, activation), given)
