"""The state of a run, and the step from one round to the next."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from federated import runtime, trees
from federated.algorithms.base import Algorithm
from federated.clients.examples import Examples
from federated.clients.lazy import LazyList
from federated.clients.ledger import Ledger, Rules
from federated.clients.population import Population
from federated.clients.store import StateStore
from federated.evaluation import to_logs
from federated.local_layers import LocalLayers, Moving
from federated.model import ModelWeights
from federated.process import Process
from federated.round_steps import ClientState, RoundSteps, ServerState
from federated.training import Trainer
from federated.trees import Tree
from federated.weights import Tensor
from tfgda.errors import InputError


def _mean(weighted: Iterable[tuple[int, Tree]]) -> Tree:
    totals, whole = None, 0
    for share, tree in weighted:
        term = trees.map_leaves(lambda tensor, by=share: by * np.asarray(tensor, float), tree)
        totals = term if totals is None else trees.map_leaves(np.add, totals, term)
        whole += share
    return trees.map_leaves(
        lambda total, like: np.asarray(total / whole, np.asarray(like).dtype), totals, tree
    )


class Federation:
    """Feeds `process.next` with each round's arguments, and keeps what it returns.

    Attributes:
        local_mean: of the last cohort's local layers. It stands in for them where no client is
            named. No client receives it, so it is no part of the federated computation.
    """

    def __init__(
        self,
        algorithm: Algorithm,
        trainer: Trainer,
        population: Population,
        executor: runtime.Runtime,
        *,
        local_layers: LocalLayers,
        learning_rate_decay: float,
        seed: int,
        keep_models: bool,
    ) -> None:
        self.algorithm, self.population, self.runtime = algorithm, population, executor
        self.local_layers, self.keep_models = local_layers, keep_models
        self.start = trainer.model.read()
        self.frozen, self.local_mean = self.start.frozen, local_layers.local(self.start)
        rules = Rules(
            seed, learning_rate_decay, trainer.epochs, trainer.nominal_batch_size, algorithm.by_size
        )
        self.ledger = Ledger(rules, population.sizes)
        self.left_out: list[Hashable] = []
        self.distinct_sizes = set(population.sizes.values())
        self.build(trainer)
        self.state: ServerState = executor.invoke(self.process.initialize, None)
        initial = executor.invoke(self.process.initial_client_state, None)
        self.store = StateStore(initial, runtime.backend.memory() // 4)
        self.start_rates = trainer.optimizer.base_rates()

    def build(self, trainer: Trainer) -> None:
        self.trainer = trainer
        steps = RoundSteps(self.algorithm, trainer, self.local_layers, self.keep_models)
        self.process = Process(steps, self.population.data_type, self.start)

    def add_clients(self, clients: Mapping[Hashable, Examples]) -> None:
        self.population.add(clients)
        sizes = {id_: self.population.sizes[id_] for id_ in clients}
        self.ledger.add(sizes)
        self.distinct_sizes.update(sizes.values())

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
        sizes, visits = self.population.sizes, self.ledger.visits(cohort)
        # The largest first, so that no core is left with one long client at the end.
        order = sorted(visits, key=lambda id_: -sizes[id_])
        short_batch = self.trainer.short_batch
        return order, (
            self.state,
            self.ledger.settings(self.trainer.optimizer.base_rates()),
            self.frozen,
            LazyList(len(order), lambda position: self.store[order[position]]),
            self.population.data(order, self.runtime.chunk_size),
            [visits[id_]._replace(short_batch=short_batch(sizes[id_])) for id_ in order],
        )

    def run_round(self, cohort: Sequence[Hashable]) -> dict[str, Any]:
        order, arguments = self.arguments(cohort)
        reported: dict[Hashable, None] = {}

        def receive(position: int, state: ClientState, good: Tensor) -> None:
            if np.asarray(good):
                reported[order[position]] = None
                self.store.stage(order[position], state)

        self.store.discard()
        result = self.runtime.invoke(self.process.next, arguments, receive)
        logs = to_logs(result.metrics)
        if applied := logs.pop("applied"):
            self.store.commit()
        self.state = result.state
        self.ledger.record(order, reported if applied else ())
        if applied and self.local_layers.positions:
            sizes = self.population.sizes
            self.local_mean = _mean((sizes[id_], self.store[id_].local) for id_ in reported)
        self.left_out = [id_ for id_ in cohort if id_ not in reported]
        return {
            **logs,
            "clients": len(reported),
            "clients_left_out": len(self.left_out),
            "bytes_down": len(order) * self.process.bytes_down,
            "bytes_up": len(reported) * self.process.bytes_up,
        }

    def weights(self, which: str, client: Hashable = None) -> ModelWeights:
        """With the local layers of the `client`, if it has trained."""
        own = self.store.states.get(client)
        local = self.local_mean if own is None else own.local
        if which != "all_clients":
            shared = Moving(getattr(self.state, which), self.state.statistics)
        elif self.keep_models:
            sizes, by_size = self.population.sizes, self.algorithm.by_size
            shared = _mean(
                (n if by_size else 1, self.store[id_].model) for id_, n in sizes.items() if n
            )
        else:
            raise InputError("'all_clients' needs Simulation(..., keep_client_models=True).")
        return ModelWeights(*self.local_layers.join(shared, local), self.frozen)

    def set_weights(self, weights: ModelWeights) -> None:
        """Clients that have trained keep their local layers, and the others start from these."""
        if not self.ledger.counts.rounds:
            self.start = weights
            self.build(self.trainer)
        self.frozen, self.local_mean = weights.frozen, self.local_layers.local(weights)
        self.store.initial = self.store.initial._replace(local=self.local_mean)
        trainable, statistics = self.local_layers.shared(weights)
        self.state = self.state._replace(
            cloud=trainable, aggregate=trainable, statistics=statistics
        )

    def set_local(self, client: Hashable, arrays: Sequence[np.ndarray]) -> None:
        self.check_cohort([client])
        like, structure = trees.flatten(trees.map_leaves(np.asarray, self.local_mean))
        expected, given = ([np.shape(array) for array in some] for some in (like, arrays))
        if given != expected:
            raise InputError(f"Expected local weights of shapes {expected}, got {given}.")
        local = structure.unflatten(map(np.array, arrays, (array.dtype for array in like)))
        self.store.put(client, self.store[client]._replace(local=local))

    def publish(self) -> None:
        """Shows the aggregate, and a schedule's position, to whoever looks at the Keras model."""
        self.trainer.model.write(self.weights("aggregate"))
        self.trainer.optimizer.show_step(int(self.ledger.counts.schedule_step))

    def model_was_changed(self) -> bool:
        model = self.trainer.model
        aggregate = model.to_list(self.weights("aggregate"))
        return not all(map(np.array_equal, model.keras_model.get_weights(), aggregate))
