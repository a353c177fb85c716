"""Small pretrained models and data for the transfer tests."""

import keras
import numpy as np
from keras import layers

LOGITS = keras.losses.SparseCategoricalCrossentropy(from_logits=True)


def source(*middle):
    """6 inputs, 8 features and 5 classes, with the same weights each time."""
    keras.utils.set_random_seed(0)
    return keras.Sequential(
        [keras.Input((6,)), layers.Dense(8, "tanh"), *middle, layers.Dense(5, "softmax")]
    )


def blobs(rows=24, classes=3, seed=0):
    y = np.arange(rows) % classes
    centres = 2 * np.random.default_rng(0).normal(size=(classes, 6))
    return (centres[y] + np.random.default_rng(seed + 1).normal(size=(rows, 6))).astype("f4"), y


def values(variables):
    return np.concatenate([np.ravel(variable.numpy()) for variable in variables])


class Watch(keras.callbacks.Callback):
    """Collects what a function of the model gives, at the start and after each step."""

    def __init__(self, function):
        super().__init__()
        self.function, self.seen = function, []

    def on_train_begin(self, logs=None):
        self.seen.append(self.function(self.model))

    def on_train_batch_end(self, batch, logs=None):
        self.seen.append(self.function(self.model))
