"""The state of a run, and the step from one round to the next."""

import dataclasses
import functools
import math
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from federated import runtime, trees
from federated.algorithms.base import Algorithm
from federated.clients.examples import Examples
from federated.clients.lazy_list import LazyList
from federated.clients.ledger import Ledger, Orders, Rules, Visit
from federated.clients.population import Population
from federated.clients.roster import Traffic, Turnout
from federated.clients.store import StateStore
from federated.configured import overrides
from federated.evaluation.evaluator import to_logs
from federated.loop import rosters, settings
from federated.parts import Parts
from federated.process import Process
from federated.runtime.layout import Layout
from federated.state_budget import StateBudget
from federated.steps import gossip
from federated.steps.client import ClientSteps
from federated.steps.server import ServerSteps
from federated.steps.values import ClientState, ServerState
from federated.training.local_layers import LocalLayers, Moving
from federated.training.model import ModelWeights
from federated.training.trainer import Trainer
from federated.trees import Tree
from federated.weights import Tensor
from tfgda.checkpoints.signals import DeferredSignals
from tfgda.errors import InputError

Logs = dict[str, Any]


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
        left_out: the clients that did not report, since whoever warns of them last cleared it.
        diverged: whether the last fit did.
    """

    def __init__(
        self,
        algorithm: Algorithm,
        trainer: Trainer,
        population: Population,
        executor: runtime.Runtime,
        *,
        parts: Parts,
        attackers: frozenset[Hashable],
        local_layers: LocalLayers,
        learning_rate_decay: float,
        seed: int,
        keep_models: bool,
        state_budget: StateBudget,
    ) -> None:
        self.algorithm, self.population, self.runtime = algorithm, population, executor
        self.local_layers, self.keep_models, self.budget = local_layers, keep_models, state_budget
        self.parts, self.attackers = parts, attackers
        population.place(executor.to_device)
        self.start = trainer.model.read()
        self.frozen = self.start.frozen.map(executor.to_device)
        self.local_mean = local_layers.local(self.start)
        work = trainer.epochs, trainer.nominal_batch_size
        by_size = algorithm.by_size and not parts.privacy
        rules = Rules(seed, learning_rate_decay, *work, by_size, trainer.local_steps)
        self.ledger = Ledger(rules, population.sizes)
        self.left_out: dict[Hashable, None] = {}
        self.diverged = False
        self.distinct_sizes = set(population.sizes.values())
        self.layout = functools.cache(self._layout)
        self.trainer = trainer
        self.replace_parts(algorithm, {})
        # Uncompiled, because the starting weights are constants in these.
        eager = runtime.Runtime("eager")
        self.state: ServerState = eager.invoke(self.process.initialize, None)
        initial = eager.invoke(self.process.initial_client_state, None)
        self.store = StateStore(initial, self.budget._memory_bytes, self.budget._path)
        # A round gathers its cohort's states beside the table, and makes new ones.
        rows = self.budget._device_bytes // max(3 * self.store.dtype.itemsize, 1)
        self.table_capacity = min(rows, len(population.ids)) if executor.vectorized else 0
        self.table_bytes = self.table_capacity * self.store.dtype.itemsize
        self.start_rates = trainer.optimizer.base_rates()

    def replace_parts(self, algorithm: Any, parts: Mapping[str, Any]) -> None:
        """By some with other settings, whose states have the same shapes."""
        self.algorithm, self.parts = algorithm, dataclasses.replace(self.parts, **parts)
        self.runtime.set_dials(settings.dials(algorithm, self.trainer))
        self.server = ServerSteps(algorithm, self.parts, self.trainer, self.local_layers)
        self.build(self.trainer)
        traffic = Traffic(self.process.bytes_down, self.process.bytes_up)
        ids = self.population.ids
        self.roster = rosters.choose(self.parts, algorithm, self.ledger, ids, traffic)

    def build(self, trainer: Trainer) -> None:
        self.trainer = trainer
        client = ClientSteps(
            self.algorithm, self.parts, trainer, self.local_layers, self.keep_models
        )
        peers = gossip.of(
            self.algorithm, self.population.sizes, self.local_layers.shared(self.start)
        )
        self.process = Process(self.server, client, peers, self.population.data_type, self.start)
        self.block_programs: dict[tuple[Layout, int], Any] = {}

    def add_clients(self, clients: Mapping[Hashable, Examples]) -> None:
        self.population.add(clients)
        sizes = {id_: self.population.sizes[id_] for id_ in clients}
        self.ledger.add(sizes)
        self.distinct_sizes.update(sizes.values())
        self.layout.cache_clear()

    def check_cohort(self, cohort: Sequence[Hashable]) -> None:
        for id_ in cohort:
            if id_ not in self.population.sizes:
                raise InputError(
                    f"There is no client {id_!r}. The ids start with {self.population.ids[:5]}."
                )
        if not cohort or len(set(cohort)) < len(cohort):
            raise InputError(f"A cohort must name one or more clients, each once; got {cohort!r}.")

    def check_reports(self, size: int) -> None:
        """Refuses so many in a round, if the algorithm or the aggregator cannot take them."""
        self.algorithm.check_cohort(size, len(self.population.ids))
        self.parts.mean.check_cohort(size)

    def check_model_unchanged(self) -> None:
        model, optimizer = self.trainer.model, self.trainer.optimizer.keras_optimizer
        if model.keras_model.optimizer is not optimizer or model.trainable_changed():
            raise InputError(
                "The model was compiled again, or its layers frozen, unfrozen or pruned, after "
                "this Simulation was made. Make a new Simulation from it."
            )

    def in_work_order(self, cohort: Iterable[Hashable]) -> list[Hashable]:
        """The largest first, so that no core is left with one long client at the end."""
        sizes, positions = self.population.sizes, self.ledger.positions
        return sorted(cohort, key=lambda id_: (-sizes[id_], positions[id_]))

    def _layout(self, clients: int) -> Layout:
        sizes = np.fromiter(self.population.sizes.values(), int)
        typical = np.quantile(sizes, 1 - (np.arange(clients) + 0.5) / clients)
        steps = np.ceil(typical / self.trainer.batch_size)
        return self.runtime.layout(np.sign(steps) if self.trainer.local_steps else steps)

    def suits_blocks(self, cohort: Sequence[Hashable]) -> bool:
        """Whether the whole round can be on the device at once, with one shape for all clients."""
        trainer = self.trainer
        return (
            self.runtime.vectorized
            and len(cohort) > 0
            and (len(cohort) <= self.table_capacity or not self.store.dtype.itemsize)
            and self.population.fits_at_once(cohort)
            and (trainer.pads or len(set(map(trainer.short_rows, self.distinct_sizes))) == 1)
        )

    def visits(self, turnout: Turnout, ledger: Ledger) -> dict[Hashable, Visit]:
        """With no short batch. The `ledger` may be one that plans ahead."""
        visits, attack = ledger.visits(turnout.cohort), self.parts.attack
        for id_ in visits if self.process.takes_orders else ():
            steps, behind = (
                turnout.steps.get(id_, ledger.steps_of(id_)),
                turnout.staleness.get(id_, 0),
            )
            # FedBuff's discount for a stale report.
            scale = (attack.factor if attack and id_ in self.attackers else 1) / math.sqrt(
                1 + behind
            )
            orders = Orders(steps, scale, behind, ledger.positions[id_])
            visits[id_] = visits[id_]._replace(orders=orders)
        return visits

    def arguments(self, turnout: Turnout) -> tuple[list[Hashable], tuple[Any, ...]]:
        """The cohort in the order of its work, and the arguments of `process.next` for it."""
        if not turnout.cohort:
            # A computation needs a client, so one stands in that has no rows.
            order, (*rest, data, (visit,)) = self.arguments(
                turnout._replace(cohort=self.population.ids[:1])
            )
            visit = visit._replace(orders=visit.orders and visit.orders._replace(steps=0))
            return order, (*rest, [data[0]._replace(n=0)], [visit])
        sizes, visits = self.population.sizes, self.visits(turnout, self.ledger)
        order, short_batch = self.in_work_order(turnout.cohort), self.trainer.short_batch
        return order, (
            self.state,
            self.ledger.settings(self.trainer.optimizer.base_rates())._replace(noise=turnout.noise),
            self.frozen,
            LazyList(len(order), lambda position: self.store[order[position]]),
            self.population.data(order, self.runtime.chunk_size),
            [visits[id_]._replace(short_batch=short_batch(sizes[id_])) for id_ in order],
        )

    def run_round(self, turnout: Turnout) -> Logs:
        """Chunk by chunk, so that it suits any cohort."""
        order, arguments = self.arguments(turnout)
        reported: dict[Hashable, None] = {}

        def receive(position: int, state: ClientState, good: Tensor) -> None:
            if np.asarray(good):
                reported[order[position]] = None
                self.store.stage(order[position], state)

        self.store.discard()
        result = self.runtime.invoke(self.process.next, arguments, receive)
        metrics = to_logs(result.metrics)
        with DeferredSignals(saving=False):
            if metrics["applied"]:
                self.store.commit()
                self.average_local_layers(list(reported))
            self.state = result.state
            return self.conclude(turnout, list(reported), metrics)

    def conclude(self, turnout: Turnout, reported: Sequence[Hashable], metrics: Logs) -> Logs:
        """Books a round, and returns its logs."""
        attendance = self.roster.book(turnout, reported, metrics.pop("applied"))
        if len(reported) < len(turnout.cohort):
            self.left_out |= dict.fromkeys(self.roster.left_out(turnout, reported))
        return metrics | attendance

    def average_local_layers(self, reported: Sequence[Hashable]) -> None:
        if reported and self.local_layers.positions:
            sizes = self.population.sizes
            self.local_mean = _mean((sizes[id_], self.store[id_].local) for id_ in reported)

    def weights(self, which: str, client: Hashable = None) -> ModelWeights:
        """With the local layers of the `client`, if it has trained."""
        has_own = self.local_layers.positions and client in self.store
        local = self.store[client].local if has_own else self.local_mean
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
        self.frozen = weights.frozen.map(self.runtime.to_device)
        self.local_mean = self.local_layers.local(weights)
        self.store.initial = self.store.initial._replace(local=self.local_mean)
        for id_ in list(self.store) if overrides(self.algorithm, "starting_weights") else ():
            # Or they would go on from their own models.
            self.store.put(id_, self.store[id_]._replace(algorithm=self.store.initial.algorithm))
        trainable, statistics = self.local_layers.shared(weights)
        self.state = self.state._replace(
            cloud=trainable, aggregate=trainable, statistics=statistics
        )

    def start_over(self, weights: ModelWeights) -> None:
        """From these weights, without what the algorithm, its optimizer and the clients hold."""
        self.store.clear()
        fresh = runtime.Runtime("eager").invoke(self.process.initialize, None)
        self.state = fresh._replace(round=self.state.round)
        self.set_weights(weights)
        if self.server.remembered:
            self.state = self.server.forget(self.state)
        self.ledger.counts.failures = ()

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
