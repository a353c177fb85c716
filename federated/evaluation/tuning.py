"""Local tuning: a client trains the whole model on its own data, and tells nobody."""

import dataclasses
from collections.abc import Hashable
from typing import Any

import federated_language as fl

from federated import runtime
from federated.clients.ledger import Pace, Visit
from federated.clients.population import ClientData
from federated.clients.roster import Turnout
from federated.loop.federation import Federation
from federated.process import VISIT_TYPE, pace_type
from federated.runtime import values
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
        _, (_, settings, _, _, data, visits) = federation.arguments(Turnout([client], 1, 0))
        key = epochs, federation.trainer.batch_size, values.type_of(federation.population.data_type)
        if key not in self._computations:
            self._computations[key] = self._build(epochs, key[2])
        arguments = weights, data[0], visits[0]._replace(orders=()), settings.pace._replace(steps=0)
        return federation.runtime.invoke(self._computations[key], arguments)

    def _build(self, epochs: int, data_type: fl.Type) -> Any:
        trainer = dataclasses.replace(
            self._federation.trainer, epochs=epochs, local_steps=None, track_gradient=False
        )
        types = trainer.model.weights_type

        @runtime.local_computation(types, data_type, VISIT_TYPE, pace_type(trainer), result=types)
        def tune(start: ModelWeights, data: ClientData, visit: Visit, pace: Pace) -> ModelWeights:
            training, statistics, _ = trainer.train(start, lambda _: None, data, visit, pace)
            trainable = start.trainable - training.pseudo_gradient
            return ModelWeights(trainable, statistics, start.frozen)

        return tune
