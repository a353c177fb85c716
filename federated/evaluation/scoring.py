"""Scores a run's models on held-out data: all of it together, or client by client."""

import itertools
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from federated.evaluation.by_client import ClientScorer
from federated.evaluation.evaluator import Evaluator, HeldOut
from federated.evaluation.tuning import Tuner
from federated.execution.federation import Federation, Logs
from federated.population import checks, lazy, tf_data
from federated.runtime import agreement, backend
from federated.training.model import ModelWeights
from federated.training.value_checks import ValueChecks
from tfgda.slow_work import SlowWork

_LEAST_BATCH_SIZE, _CLIENTS_SAMPLED = 32, 32
_MANY_CLIENTS = 200  # for fewer, a second program would cost more than it saves


def _check_shared(data: HeldOut, name: str) -> None:
    if backend.cluster.size > 1:
        agreement.check_same(data.pieces.description(), f"Give all the same {name}.")


class Scorer:
    def __init__(self, federation: Federation, check_values: ValueChecks) -> None:
        self._federation, trainer = federation, federation.trainer
        batch_size = max(trainer.batch_size, _LEAST_BATCH_SIZE)
        self.evaluator = Evaluator(
            trainer.model, check_values, batch_size, federation.runtime, federation.features
        )
        self._by_client = ClientScorer(trainer.model, batch_size, federation.runtime)
        self.tuner = Tuner(federation)

    @property
    def _alike(self) -> bool:
        """Whether one model scores all clients."""
        federation = self._federation
        return not (federation.trainer.layers.positions or federation.run.algorithm.personalizes)

    def hold_out(self, data: Any, name: str) -> HeldOut:
        form = self._federation.population.form
        held = self.evaluator.prepare(data, name, form, pool=self._alike)
        _check_shared(held, name)
        return held

    def score(self, data: HeldOut, which: str | None) -> Logs:
        weights = {id_: self._federation.weights(which, id_) for id_ in data.owners}
        return self.evaluator.score(data, weights)

    def cloud_losses(self, ids: Iterable[Hashable]) -> dict[Hashable, float]:
        """On each client's own training rows."""
        federation = self._federation
        held = HeldOut(federation.population, {id_: [id_] for id_ in ids})
        return {
            id_: self.evaluator.score(held, {id_: federation.weights("cloud", id_)})["loss"]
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
        held = self.evaluator.prepare(some, "the clients", population.form, pool=False)
        scores = (self.evaluator.score(held, dict.fromkeys(some, one)) for one in candidates)
        return [score["loss"] for score in scores]

    def score_each(self, data: Mapping[Any, Any], tuning_epochs: int) -> dict[Hashable, Logs]:
        federation, evaluator = self._federation, self.evaluator
        if not tf_data.is_client_data(data):
            checks.check_mapping(data)
        held = evaluator.prepare(data, "data", federation.population.form, pool=False)
        _check_shared(held, "data")
        if tuning_epochs:
            federation.check_cohort(list(held.owners))
        rows: dict[Hashable, Logs] = {
            id_: {"examples": sum(held.pieces.sizes[piece] for piece in pieces)}
            for id_, pieces in held.owners.items()
        }
        bar = SlowWork(len(rows) * (2 if tuning_epochs else 1), "Scoring clients")
        for id_, scores in self._of_each(held):
            rows[id_] |= scores
            bar.advance()
        for id_ in rows if tuning_epochs else ():
            weights = self.tuner.tune(federation.weights(None, id_), id_, tuning_epochs)
            tuned = evaluator.score(held, {id_: weights})
            rows[id_] |= {f"tuned_{name}": value for name, value in tuned.items()}
            bar.advance()
        return rows

    def _of_each(self, held: HeldOut) -> Iterator[tuple[Hashable, Logs]]:
        small = {own[0]: id_ for id_, own in held.owners.items() if len(own) == 1}
        if not self._alike or len(small) < _MANY_CLIENTS:
            small = {}
        else:
            scores = self._by_client.scores(self._federation.weights(), held.pieces, list(small))
            yield from ((small[piece], own) for piece, own in scores)
        for id_, pieces in held.owners.items():
            if pieces[0] not in small:
                yield id_, self.evaluator.score(held, {id_: self._federation.weights(None, id_)})
