"""The numeric settings of a run that its programs take as arguments, and not as constants."""

from collections.abc import Iterator
from typing import Any

import keras

from federated.algorithms.base import Algorithm
from federated.runtime import Hyperparameter
from federated.training.trainer import Trainer
from tfgda import keras_internals
from tfgda.layers import MirrorAndShift

# These follow the training rows, and so the seed that dealt them.
_OF_LAYERS = {keras.layers.Normalization: ("mean", "variance"), MirrorAndShift: ("fill",)}


def _of_optimizer(optimizer: Any, copy: Any) -> Iterator[Hyperparameter]:
    """A user's own optimizer may do anything with its settings."""
    if type(optimizer).__module__.startswith("keras."):
        if optimizer.weight_decay is not None:
            yield Hyperparameter(copy, "weight_decay")
        if optimizer.global_clipnorm:
            yield Hyperparameter(copy, "global_clipnorm", tested=True)
        if type(optimizer) is keras.optimizers.SGD and optimizer.momentum:
            yield Hyperparameter(copy, "momentum", tested=True)


def hyperparameters(algorithm: Algorithm, trainer: Trainer) -> list[Hyperparameter]:
    # Not inherited: a subclass may branch on them.
    names = vars(type(algorithm)).get("numeric_settings", ())
    found = [
        Hyperparameter(algorithm, n)
        for n in names
        if not isinstance(getattr(algorithm, n), str | None)
    ]
    found.append(
        Hyperparameter(trainer, "local_steps" if trainer.local_steps else "epochs", whole=True)
    )
    for optimizer, copy in zip(trainer.optimizer.optimizers, trainer.optimizer.copies, strict=True):
        found += _of_optimizer(optimizer, copy)
    for root in filter(None, (trainer.model.keras_model, trainer.model.augmentation)):
        for layer in keras_internals.all_layers(root):
            if layer.built and layer.compute_dtype == keras.config.floatx():
                found += [Hyperparameter(layer, name) for name in _OF_LAYERS.get(type(layer), ())]
    return found
