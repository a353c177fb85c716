"""Layers that each client keeps to itself, as in FedBN or with a personal head."""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

from federated.training.model import ModelWeights, StatelessModel
from federated.weights import Weights
from tfgda import keras_internals
from tfgda.errors import InputError, some


class ModelState(NamedTuple):
    """The weights that training changes: all of them, the shared ones or the local ones."""

    trainable: Weights
    statistics: Weights


class ClientModel(NamedTuple):
    """All of a model that training changes, as a client holds it."""

    weights: Weights  # the shared trainable ones, with which algorithms compute
    statistics: Weights  # the shared ones that a forward pass updates
    local: ModelState  # both kinds, of any local layers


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

    Unless a layer has that name, "head" is the last one that trains.

    Attributes:
        positions: of the local weights in `model.weights`. Empty if all are shared.
    """

    def __init__(self, stateless: StatelessModel, chosen: Sequence[Any]) -> None:
        model, variables = stateless.keras_model, stateless.variables
        layers, ids = keras_internals.all_layers(model), set()
        moving = set(map(id, variables.trainable.tensors + variables.statistics.tensors))
        for choice in chosen:
            if choice == "head" and all(layer.name != choice for layer in layers):
                choice = stateless.find_head() or choice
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

    def shared(self, weights: ModelState | ModelWeights) -> ModelState:
        return ModelState(*map(Division.shared, self._divisions, weights[:2]))

    def local(self, weights: ModelState | ModelWeights) -> ModelState:
        return ModelState(*map(Division.local, self._divisions, weights[:2]))

    def split(self, weights: ModelState | ModelWeights) -> ClientModel:
        return ClientModel(*self.shared(weights), self.local(weights))

    def join(self, model: ClientModel, frozen: Weights) -> ModelWeights:
        trainable, statistics = map(Division.join, self._divisions, model[:2], model.local)
        return ModelWeights(trainable, statistics, frozen)
