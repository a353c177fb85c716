"""Layers that each client keeps to itself, as in FedBN or with a personal head."""

import itertools
from typing import Any, NamedTuple

import keras

from federated.training.model import ModelWeights
from federated.weights import Weights
from tfgda import keras_internals
from tfgda.errors import InputError, some


class Moving(NamedTuple):
    """The weights that training changes: all of them, the shared ones or the local ones."""

    trainable: Weights
    statistics: Weights


class Division:
    """Parts one list of a model's weights into shared and local ones, and joins them again."""

    def __init__(self, variables: Weights, local_ids: set[int]) -> None:
        self._is_local = [id(variable) in local_ids for variable in variables.tensors]

    def shared(self, weights: Weights) -> Weights:
        return Weights(itertools.compress(weights.tensors, (not own for own in self._is_local)))

    def local(self, weights: Weights) -> Weights:
        return Weights(itertools.compress(weights.tensors, self._is_local))

    def join(self, shared: Weights, local: Weights) -> Weights:
        sources = iter(shared.tensors), iter(local.tensors)
        return Weights(next(sources[own]) for own in self._is_local)


def _matches(layer: Any, choice: Any) -> bool:
    if isinstance(choice, type):
        return isinstance(layer, choice)
    return layer is choice or choice in (layer.name, type(layer).__name__)


class LocalLayers:
    """Finds the variables of the `chosen` layers: each a layer, a name, a class or a class's name.

    Attributes:
        positions: of the local weights in `model.weights`. Empty if all are shared.
    """

    def __init__(self, model: keras.Model, variables: ModelWeights, chosen: Any) -> None:
        layers, ids = keras_internals.all_layers(model), set()
        moving = set(map(id, variables.trainable.tensors + variables.statistics.tensors))
        for choice in chosen if isinstance(chosen, list | tuple | set) else [chosen]:
            found = {id(w) for layer in layers if _matches(layer, choice) for w in layer.weights}
            if not found & moving:
                names = [one.name for one in layers[1:] if moving & set(map(id, one.weights))]
                name = getattr(choice, "__name__", getattr(choice, "name", choice))
                raise InputError(
                    f"The local layer {name!r} matches nothing that training changes. Give a class "
                    f"such as BatchNormalization, or one of the model's layers: {some(names, 30)}."
                )
            ids |= found & moving
        self.positions = [index for index, weight in enumerate(model.weights) if id(weight) in ids]
        self.trainable = Division(variables.trainable, ids)
        self._divisions = self.trainable, Division(variables.statistics, ids)

    def shared(self, weights: Moving | ModelWeights) -> Moving:
        return Moving(*map(Division.shared, self._divisions, weights[:2]))

    def local(self, weights: Moving | ModelWeights) -> Moving:
        return Moving(*map(Division.local, self._divisions, weights[:2]))

    def join(self, shared: Moving, local: Moving) -> Moving:
        return Moving(*map(Division.join, self._divisions, shared, local))
