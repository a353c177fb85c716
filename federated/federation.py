"""The state of a run, and the step from one round to the next."""

import math
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from federated import runtime, trees
from federated.algorithms.base import Algorithm
from federated.clients import sampling
from federated.clients.examples import Examples
from federated.clients.lazy import LazyList
from federated.clients.population import Population
from federated.clients.store import StateStore
from federated.evaluation import to_logs
from federated.model import ModelWeights
from federated.process import Process
from federated.round_steps import ClientState, ServerState, Settings, Visit
from federated.training import Pace, Trainer
from federated.weights import Tensor
from tfgda.errors import InputError

# Fewer in a row could be an unlucky draw of clients that are bad in themselves.
_FAILURES_TO_DIVERGE = 20


class Federation:
    """Feeds `process.next` with each round's arguments, and keeps what it returns."""

    def __init__(
        self,
        algorithm: Algorithm,
        trainer: Trainer,
        population: Population,
        executor: runtime.Runtime,
        *,
        learning_rate_decay: float,
        seed: int,
        keep_models: bool,
    ) -> None:
        self.algorithm, self.population, self.runtime = algorithm, population, executor
        self._decay, self._seed, self._keep_models = learning_rate_decay, seed, keep_models
        self._start = trainer.model.read()
        self._frozen = self._start.frozen
        self.rounds = 0
        self.schedule_step = 0.0
        self.last_good_round = 0
        self._failures: list[Hashable] = []  # the clients drawn since then
        self.left_out: list[Hashable] = []
        self._reports = self._reported_examples = 0
        self._clients_with_data = self._batches = 0
        self.distinct_sizes: set[int] = set()
        self.build(trainer)
        self._count(population.sizes)
        self.state: ServerState = executor.invoke(self.process.initialize, None)
        initial = executor.invoke(self.process.initial_client_state, None)
        self.store = StateStore(initial, runtime.backend.memory() // 4)

    def build(self, trainer: Trainer) -> None:
        self.trainer = trainer
        self.process = Process(
            self.algorithm, trainer, self.population.data_type, self._start, self._keep_models
        )

    def add_clients(self, clients: Mapping[Hashable, Examples]) -> None:
        self.population.add(clients)
        self._count({id_: self.population.sizes[id_] for id_ in clients})

    def _count(self, sizes: Mapping[Hashable, int]) -> None:
        self.distinct_sizes.update(sizes.values())
        # Empty clients count nowhere, so that having them changes no result.
        self._clients_with_data += sum(size > 0 for size in sizes.values())
        self._batches += sum(math.ceil(n / self.trainer.nominal_batch_size) for n in sizes.values())

    def check_cohort(self, cohort: Sequence[Hashable]) -> None:
        for id_ in cohort:
            if id_ not in self.population.sizes:
                raise InputError(
                    f"There is no client {id_!r}. The ids start with {self.population.ids[:5]}."
                )
        if not cohort or len(set(cohort)) < len(cohort):
            raise InputError(f"A cohort must name one or more clients, each once; got {cohort!r}.")

    def arguments(self, cohort: Sequence[Hashable]) -> tuple[list[Hashable], tuple[Any, ...]]:
        """The cohort in the order of its work, and the arguments of `process.next` for it."""
        self.check_cohort(cohort)
        population, round_ = self.population, self.rounds + 1
        cohort = sorted(cohort, key=population.positions.__getitem__)
        running_mean, reports, total = {}, self._reports, self._reported_examples
        for id_ in cohort:
            size = population.sizes[id_]
            running_mean[id_] = total / reports if reports else size
            reports, total = reports + (size > 0), total + size
        # The largest first, so that no core is left with one long client at the end.
        order = sorted(cohort, key=lambda id_: -population.sizes[id_])
        clients = self._clients_with_data
        pace = Pace(
            rate=self.trainer.optimizer.base_rate() * self._decay ** (round_ - 1),
            first_step=self.schedule_step,
            steps=self.trainer.epochs * self._batches / clients,
        )
        weight = population.total_size if self.algorithm.by_size else clients
        return order, (
            self.state,
            Settings(pace, population.total_size / clients, weight),
            self._frozen,
            LazyList(len(order), lambda position: self.store[order[position]]),
            population.data(order, self.runtime.chunk_size),
            [
                Visit(
                    sampling.client_key(self._seed, round_, id_),
                    running_mean[id_],
                    self.trainer.short_batch(population.sizes[id_]),
                )
                for id_ in order
            ],
        )

    def run_round(self, cohort: Sequence[Hashable]) -> dict[str, Any]:
        order, arguments = self.arguments(cohort)
        reported: set[Hashable] = set()

        def receive(position: int, state: ClientState, good: Tensor) -> None:
            if np.asarray(good):
                reported.add(order[position])
                self.store.stage(order[position], state)

        self.store.discard()
        result = self.runtime.invoke(self.process.next, arguments, receive)
        logs = to_logs(result.metrics)
        sizes = self.population.sizes
        if logs.pop("applied"):
            self.store.commit()
            self._reports += len(reported)
            self._reported_examples += sum(sizes[id_] for id_ in reported)
            self.last_good_round, self._failures = self.rounds + 1, []
        else:
            self._failures += [id_ for id_ in order if sizes[id_]]
        self.state = result.state
        self.rounds += 1
        self.schedule_step += arguments[1].pace.steps
        self.left_out = [id_ for id_ in cohort if id_ not in reported]
        return {
            **logs,
            "clients": len(reported),
            "clients_left_out": len(self.left_out),
            "bytes_down": len(order) * self.process.bytes_down,
            "bytes_up": len(reported) * self.process.bytes_up,
        }

    @property
    def diverged(self) -> bool:
        failures = self._failures
        return (
            len(failures) >= _FAILURES_TO_DIVERGE or len(set(failures)) == self._clients_with_data
        )

    def weights(self, which: str) -> ModelWeights:
        if which != "all_clients":
            return ModelWeights(getattr(self.state, which), self.state.statistics, self._frozen)
        if not self._keep_models:
            raise InputError("'all_clients' needs Simulation(..., keep_client_models=True).")
        sizes, by_size = self.population.sizes, self.algorithm.by_size
        shares = {id_: n if by_size else 1 for id_, n in sizes.items() if n}
        start, structure = trees.flatten(trees.map_leaves(np.asarray, self._start[:2]))
        totals = [np.zeros(array.shape) for array in start]
        for id_, share in shares.items():
            for total, tensor in zip(totals, trees.leaves(self.store[id_].model), strict=True):
                total += share * np.asarray(tensor, float)
        whole = sum(shares.values())
        mean = structure.unflatten(
            (total / whole).astype(like.dtype) for total, like in zip(totals, start, strict=True)
        )
        return ModelWeights(mean[0], mean[1], self._frozen)

    def set_weights(self, weights: ModelWeights) -> None:
        self._frozen = weights.frozen
        self.state = self.state._replace(
            cloud=weights.trainable, aggregate=weights.trainable, statistics=weights.statistics
        )
