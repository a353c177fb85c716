"""The thesis's MLP on a set of small images, trained centrally."""

from typing import Any

import keras
import numpy as np

import tfgda
from tfgda.data import Split

_STEPS_PER_CALL = 50


class Images:
    """Standardized. A split that the data lacks is a sixth of its training rows."""

    def __init__(self, source: Any) -> None:
        data, rng = tfgda.data.load(source), np.random.default_rng(0)
        assert data.train is not None
        self._names = np.unique(data.train.y)
        rows, held = rng.permutation(len(data.train.y)), []
        for given in (data.test, data.validation):
            if given is None:
                own, rows = np.split(rows, [len(data.train.y) // 6])
                given = Split(data.train.x[own], data.train.y[own])
            held.append(given)
        train = Split(data.train.x[rows], data.train.y[rows])
        self._mean, self._scale = float(train.x.mean()), float(train.x.std()) or 1.0
        self.train, self.test, self.validation = map(self._prepared, (train, *held))

    def _prepared(self, split: Split) -> tuple[np.ndarray, np.ndarray]:
        x = split.x.reshape(len(split.x), -1).astype("float32")
        return (x - self._mean) / self._scale, np.searchsorted(self._names, split.y)

    def network(self, seed: int) -> keras.Model:
        keras.utils.set_random_seed(seed)
        return tfgda.models.mlp(self.train[0].shape[1:], len(self._names))

    def batches(self, steps: int, size: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
        """The rows of so many full batches, through as many shuffled passes as they need."""
        (x, y), rng = self.train, np.random.default_rng(seed)
        passes = [rng.permutation(len(y)) for _ in range(-(-steps * size // len(y)))]
        rows = np.concatenate(passes)[: steps * size]
        return x[rows], y[rows]


def compile_(model: keras.Model, optimizer: Any) -> None:
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(optimizer, loss, metrics=["accuracy"], steps_per_execution=_STEPS_PER_CALL)


def accuracy(model: keras.Model, split: tuple[np.ndarray, np.ndarray]) -> float:
    """Uncompiled, since a model is scored too seldom to repay that."""
    return float(np.mean(np.argmax(model(split[0]), axis=1) == split[1]))
