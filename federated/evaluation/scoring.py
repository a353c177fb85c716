"""Scores a run's models on held-out data: all of it together, or client by client."""

import itertools
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any

from federated.evaluation.evaluator import Evaluator, HeldOut
from federated.evaluation.tuning import Tuner
from federated.execution.federation import Federation, Logs
from federated.population import lazy
from federated.population.checks import check_clients
from federated.runtime import agreement, backend
from federated.training.model import ModelWeights
from federated.training.value_checks import ValueChecks

_LEAST_BATCH_SIZE, _CLIENTS_SAMPLED = 32, 32


def _check_shared(data: HeldOut, name: str) -> None:
    if backend.cluster.size > 1:
        agreement.check_same(data.pieces.description(), f"Give all the same {name}.")


class Scorer:
    def __init__(self, federation: Federation, check_values: ValueChecks) -> None:
        self._federation, trainer = federation, federation.trainer
        batch_size = max(trainer.batch_size, _LEAST_BATCH_SIZE)
        self._evaluator = Evaluator(trainer.model, check_values, batch_size, federation.runtime)
        self.tuner = Tuner(federation)

    def hold_out(self, data: Any, name: str) -> HeldOut:
        federation = self._federation
        alike = not (federation.trainer.layers.positions or federation.run.algorithm.personalizes)
        held = self._evaluator.prepare(data, name, federation.population.form, pool=alike)
        _check_shared(held, name)
        return held

    def score(self, data: HeldOut, which: str | None) -> Logs:
        weights = {id_: self._federation.weights(which, id_) for id_ in data.owners}
        return self._evaluator.score(data, weights)

    def cloud_losses(self, ids: Iterable[Hashable]) -> dict[Hashable, float]:
        """On each client's own training rows."""
        federation = self._federation
        held = HeldOut(federation.population, {id_: [id_] for id_ in ids})
        return {
            id_: self._evaluator.score(held, {id_: federation.weights("cloud", id_)})["loss"]
            for id_ in held.owners
        }

    def training_losses(self, candidates: Sequence[ModelWeights]) -> list[float]:
        """Of each, on the rows of a few clients."""
        population = self._federation.population
        sources = (
            population.in_memory,
            *(lazy.at_hand(one.clients) for one in population.prefetchers),
        )
        with_data = (pair for own in sources for pair in own.items() if population.sizes[pair[0]])
        some = dict(itertools.islice(with_data, _CLIENTS_SAMPLED))
        held = self._evaluator.prepare(some, "the clients", population.form, pool=False)
        scores = (self._evaluator.score(held, dict.fromkeys(some, one)) for one in candidates)
        return [score["loss"] for score in scores]

    def score_each(self, data: Mapping[Any, Any], tuning_epochs: int) -> dict[Hashable, Logs]:
        federation, evaluator = self._federation, self._evaluator
        checked = check_clients(data, federation.trainer.model.keras_model)
        held = evaluator.prepare(checked, "data", federation.population.form, pool=False)
        _check_shared(held, "data")
        if tuning_epochs:
            federation.check_cohort(list(held.owners))
        rows = {}
        for id_, pieces in held.owners.items():
            weights = federation.weights(None, id_)
            rows[id_] = {"examples": sum(held.pieces.sizes[piece] for piece in pieces)}
            rows[id_] |= evaluator.score(held, {id_: weights})
            if tuning_epochs:
                tuned = evaluator.score(held, {id_: self.tuner.tune(weights, id_, tuning_epochs)})
                rows[id_] |= {f"tuned_{name}": value for name, value in tuned.items()}
        return rows
