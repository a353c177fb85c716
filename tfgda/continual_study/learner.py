"""A network that is trained many times over from different starts, and compiled only once."""

from typing import Any, NamedTuple

import keras
import numpy as np

import tfgda
from tfgda.data import Split, StratifiedBatches
from tfgda.data.held_out import Splits
from tfgda.initializers import HEADS
from tfgda_settings import Continual

_SCORED_AT_ONCE = 500


class Method(NamedTuple):
    head: str
    normalize: bool

    @property
    def name(self) -> str:
        return f"{self.head} + FN" if self.normalize else self.head


class Setting(NamedTuple):
    """What a method chooses by validation."""

    learning_rate: float
    scale: float


class Learner:
    def __init__(self, options: Continual, splits: Splits) -> None:
        self._options, self._splits = options, splits
        self._standardization = tfgda.models.standardization(splits.train.x)
        self._compiled: dict[tuple[bool, float], keras.Model] = {}
        self.random_backbone(0)  # refuses data that the network cannot take

    def _features(self, scale: float) -> keras.Model:
        make, splits = getattr(tfgda.models, self._options.model), self._splits
        network = make(splits.train.x.shape[1:], len(splits.class_names), self._standardization)
        return keras.Model(network.input, keras.layers.Rescaling(scale)(network.layers[-1].input))

    def random_backbone(self, seed: int) -> list[np.ndarray]:
        keras.utils.set_random_seed(seed)
        return self._features(1.0).get_weights()

    def start(self, backbone: list[np.ndarray], method: Method, scale: float, seed: int) -> None:
        key = method.normalize, scale
        if key not in self._compiled:
            model = tfgda.adapt(
                self._features(1.0 if method.normalize else scale),
                len(self._splits.class_names),
                normalize=method.normalize and tfgda.layers.FeatureNormalization(scale=scale),
            )
            model.compile(keras.optimizers.SGD(momentum=0.9), metrics=[])
            model.optimizer.build(model.trainable_variables)
            self._compiled[key] = model
        self.model = model = self._compiled[key]
        keras.utils.set_random_seed(seed)
        _zero([*model.head.weights, *(model.normalization.weights if model.normalization else ())])
        model.head.kernel.assign(HEADS[method.head]()(model.head.kernel.shape))
        model.backbone.set_weights(backbone)

    def train(self, rows: np.ndarray, rate: float, epochs: int, seed: int) -> None:
        """With a fresh optimizer, so that no momentum carries over."""
        _zero(self.model.optimizer.variables)
        self.model.optimizer.learning_rate = rate
        x, y = self._splits.train
        size = min(self._options.batch_size, len(rows))
        steps = round(epochs * len(rows) / size)
        for own, labels in StratifiedBatches(rows, y[rows], size, steps=steps, seed=seed):
            self.model.train_on_batch(x[own], labels)

    def scores(self, domains: list[np.ndarray]) -> np.ndarray:
        """The validation and the test accuracy on each domain, given as training rows."""
        splits = self._splits
        classes = len(splits.class_names)
        shares = np.array(
            [np.bincount(splits.train.y[rows], minlength=classes) for rows in domains]
        )
        return np.array([self._accuracy(s, shares) for s in (splits.validation, splits.test)])

    def _accuracy(self, split: Split, shares: np.ndarray) -> np.ndarray:
        """Weights each class's accuracy by its share of a domain, which uses every example."""
        pieces = range(0, len(split.y), _SCORED_AT_ONCE)
        predict = self.model.predict_on_batch
        logits = np.concatenate([predict(split.x[at : at + _SCORED_AT_ONCE]) for at in pieces])
        right = (logits.argmax(axis=1) == split.y) & np.isfinite(logits).all(axis=1)
        counts = np.bincount(split.y, minlength=shares.shape[1])
        by_class = np.bincount(split.y, right, shares.shape[1]) / np.maximum(counts, 1)
        return shares @ by_class / np.maximum(shares @ (counts > 0), 1)


def _zero(variables: list[Any]) -> None:
    for variable in variables:
        variable.assign(np.zeros(variable.shape, variable.dtype))
