"""Local tuning: a client trains the whole model on its own data, and tells nobody."""

import dataclasses
from collections.abc import Hashable
from typing import Any

import federated_language as fl

from federated import runtime
from federated.execution.federation import Federation
from federated.population.population import ClientData
from federated.round.process import CONFIG_TYPE, rates_type
from federated.runtime import type_trees
from federated.scheduling.ledger import ClientConfig, Rates
from federated.training.local_trainer import LocalTrainer
from federated.training.model import ModelWeights


class Tuner:
    """Tunes with the clients' optimizer, at the rate with which the next round would start."""

    def __init__(self, federation: Federation) -> None:
        self._federation = federation
        self._computations: dict[tuple[int, int, fl.Type], Any] = {}

    def tune(self, weights: ModelWeights, client: Hashable, epochs: int) -> ModelWeights:
        federation = self._federation
        if not epochs:
            return weights
        _, settings, _, _, data, config = federation.arguments_of(client)
        key = (
            epochs,
            federation.trainer.batch_size,
            type_trees.type_of(federation.population.data_type),
        )
        if key not in self._computations:
            self._computations[key] = self._build(epochs, key[2])
        arguments = weights, data, config, settings.rates._replace(steps=0)
        return federation.runtime.invoke(self._computations[key], arguments)

    def _build(self, epochs: int, data_type: fl.Type) -> Any:
        trainer = dataclasses.replace(
            self._federation.trainer, epochs=epochs, local_steps=None, track_gradient=False
        )
        types = trainer.model.weights_type

        @runtime.local_computation(types, data_type, CONFIG_TYPE, rates_type(trainer), result=types)
        def tune(
            start: ModelWeights, data: ClientData, config: ClientConfig, rates: Rates
        ) -> ModelWeights:
            model, known = trainer.layers.split(start), (start.frozen, data, config, rates)
            local = LocalTrainer(trainer, model, lambda step: step.gradient(step.weights), *known)
            return trainer.layers.join(local.train(model).model, start.frozen)

        return tune
