"""The state of a run, and the one place at which rounds change it."""

import functools
import math
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from keras import ops

from federated import hooks, runtime, trees
from federated.configured import overrides
from federated.execution import features, schedulers, tunables
from federated.population.examples import Examples
from federated.population.lazy_list import LazyList
from federated.population.population import ClientData, Population
from federated.privacy.accounts import RowScheduler
from federated.round import gossip
from federated.round.messages import ClientState, ServerState
from federated.round.process import Process
from federated.run import Run
from federated.runtime.layout import Layout
from federated.scheduling.ledger import Assignment, ClientConfig, Ledger, Rules
from federated.scheduling.scheduler import RoundPlan, Scheduler, Traffic
from federated.state.budget import StateBudget
from federated.state.store import StateStore
from federated.training.local_layers import ClientModel, ModelState
from federated.training.model import ModelWeights
from federated.training.trainer import Trainer
from federated.trees import Tree
from tfgda.checkpoints.signals import DeferredSignals
from tfgda.errors import InputError

Logs = dict[str, Any]


class Outcome(NamedTuple):
    """One or more rounds, as an executor computed them. They count only once committed."""

    state: ServerState
    rounds: Sequence[tuple[RoundPlan, Sequence[Hashable], Logs]]  # with who reported, and metrics
    keep: Callable[[Collection[Hashable]], None]  # lets these clients keep their new states


def _mean(weighted: Iterable[tuple[int, Tree]]) -> Tree:
    totals, whole = None, 0
    for share, tree in weighted:
        term = trees.map_leaves(lambda tensor, by=share: by * np.asarray(tensor, float), tree)
        totals = term if totals is None else trees.map_leaves(np.add, totals, term)
        whole += share
    return trees.map_leaves(
        lambda total, like: np.asarray(total / whole, np.asarray(like).dtype), totals, tree
    )


def digest(tree: Tree) -> str:
    return trees.digest(map(np.asarray, trees.leaves(tree)), 32)


class Federation:
    """Holds all that changes in a run. Executors take their arguments from it.

    Attributes:
        local_mean: of the last cohort's local layers. It stands in for them where no client is
            named. No client receives it, so it is no part of the federated computation.
        left_out: the clients that did not report, since whoever warns of them last cleared it.
        diverged: whether the last fit did.
    """

    def __init__(
        self,
        run: Run,
        trainer: Trainer,
        population: Population,
        device: runtime.Runtime,
        attackers: frozenset[Hashable],
    ) -> None:
        self.trainer, self.population, self.runtime = trainer, population, device
        self.budget, self.attackers = run.state_budget or StateBudget(), attackers
        self.start = trainer.model.read()
        self.frozen = self.start.frozen.map(device.to_device)
        self.features = features.of(run, trainer, population.form, device, lambda: self.frozen)
        population.place(device.to_device, self.features)
        self.local_mean = trainer.layers.local(self.start)
        work = run.local_epochs, run.batch_size, run.algorithm.by_size and not run.client_privacy
        rules = Rules(run.seed, run.learning_rate_decay, *work, run.local_steps)
        self.ledger = Ledger(rules, population.sizes)
        self.left_out: dict[Hashable, None] = {}
        self.diverged = False
        self.distinct_sizes = set(population.sizes.values())
        self.layout = functools.cache(self._layout)
        self.follow(run)
        self.state, initial = self._first_states(self.start)
        self.store = StateStore(initial, self.budget._memory_bytes, self.budget._path)
        # A round gathers its cohort's states beside the table, and makes new ones.
        rows = self.budget._device_bytes // max(3 * self.store.dtype.itemsize, 1)
        self.table_capacity = min(rows, len(population.ids)) if device.vectorized else 0
        self.table_bytes = self.table_capacity * self.store.dtype.itemsize
        self.start_rates = trainer.optimizer.base_rates()

    def follow(self, run: Run) -> None:
        """A later `run` may differ in its parts' settings, but not in their states' shapes."""
        self.run = run
        self.runtime.set_hyperparameters(tunables.hyperparameters(run.algorithm, self.trainer))
        self.build(self.trainer)
        traffic = Traffic(self.process.bytes_down, self.process.bytes_up)
        remote = self.population.executor
        make = remote.scheduler if remote else functools.partial(schedulers.choose, run)
        self.scheduler: Scheduler = make(self.ledger, self.population.ids, traffic)

    def build(self, trainer: Trainer) -> None:
        self.trainer = trainer
        self.process = self.process_for(self.population.data_type)
        self.block_programs: dict[tuple[Layout, int], Any] = {}

    def process_for(self, data_type: ClientData) -> Process:
        start = self.trainer.layers.split(self.start)
        peers = gossip.of(self.run.algorithm, self.population.sizes, start.statistics)
        return Process(self.run, self.trainer, peers, data_type, start)

    def _first_states(self, weights: ModelWeights) -> tuple[ServerState, ClientState]:
        split, process = self.trainer.layers.split, self.process
        server, client = process.initialize, process.initial_client_state
        # Given, since inferring it would trace both starts again.
        result = server.type_signature.result.member, client.type_signature.result

        @runtime.local_computation(split(self.trainer.model.weights_type), result=result)
        @hooks.traced
        def start(model: ClientModel) -> tuple[ServerState, ClientState]:
            return process.server.start(model), process.client.start(model)

        return runtime.Runtime("eager").invoke(start, split(weights))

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

    def plan(self, cohort: Sequence[Hashable]) -> RoundPlan:
        """The next round, with the user's own cohort."""
        self.check_cohort(cohort)
        if self.scheduler.refusal:
            raise InputError(self.scheduler.refusal)
        self.run.check_cohort(len(cohort), len(self.population.ids))
        return self.scheduler.choose(cohort)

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

    def configs(self, plan: RoundPlan, ledger: Ledger) -> dict[Hashable, ClientConfig]:
        """With no short batch. The `ledger` may be one that plans ahead."""
        configs = ledger.configs(plan.cohort)
        for id_ in configs if self.run.takes_assignments else ():
            steps, behind = plan.steps.get(id_, ledger.steps_of(id_)), plan.staleness.get(id_, 0)
            discount = 1 / math.sqrt(1 + behind)  # FedBuff's, for a stale report
            who = ledger.positions[id_], int(id_ in self.attackers)
            configs[id_] = configs[id_]._replace(
                assignment=Assignment(steps, discount, behind, *who)
            )
        return configs

    def arguments(self, plan: RoundPlan) -> tuple[list[Hashable], tuple[Any, ...]]:
        """The cohort in the order of its work, and the arguments of `process.next` for it."""
        order, (*shared, states, data, configs) = self.public_arguments(plan)
        if not self.run.row_privacy:
            return order, (*shared, states, data, configs)
        told = shared[0], shared[1].rates, self.runtime.hyperparameters.vector
        inputs = digest(told)
        drawn = [self.secrets(id_, inputs, own) for id_, own in zip(order, configs, strict=True)]
        # A client that has spent its ε counts as having no rows.
        own = LazyList(len(order), lambda at: data[at]._replace(n=data[at].n * drawn[at][1]))
        return order, (*shared, states, own, [config for config, _ in drawn])

    def secrets(
        self, id_: Hashable, shared: str, config: ClientConfig
    ) -> tuple[ClientConfig, bool]:
        """Under row privacy, given a digest of what all are told. And whether it has ε left."""
        assert isinstance(self.scheduler, RowScheduler)
        inputs = shared + digest((self.store[id_], config[:2]))
        secrets, may = self.scheduler.secrets(id_, inputs, self._first_rate)
        return config._replace(secrets=secrets), may

    @functools.cached_property
    def _first_rate(self) -> float:
        rates = ops.array(self.start_rates, "float32")
        return float(self.trainer.optimizer.rates(rates, ops.zeros((), "float32"))[0])

    def public_arguments(self, plan: RoundPlan) -> tuple[list[Hashable], tuple[Any, ...]]:
        """As `arguments`, without the clients' secrets."""
        if not plan.cohort:
            # A computation needs a client, so one stands in that has no rows.
            order, (*rest, data, (config,)) = self.public_arguments(
                plan._replace(cohort=self.population.ids[:1])
            )
            config = config._replace(
                assignment=config.assignment and config.assignment._replace(steps=0)
            )
            return order, (*rest, [data[0]._replace(n=0)], [config])
        sizes, configs = self.population.sizes, self.configs(plan, self.ledger)
        order, short_batch = self.in_work_order(plan.cohort), self.trainer.short_batch
        return order, (
            self.state,
            self.ledger.settings(self.trainer.optimizer.base_rates())._replace(noise=plan.noise),
            self.frozen,
            LazyList(len(order), lambda position: self.store[order[position]]),
            self.population.data(order, self.runtime.chunk_size),
            [configs[id_]._replace(short_batch=short_batch(sizes[id_])) for id_ in order],
        )

    def arguments_of(self, client: Hashable) -> tuple[Any, ...]:
        """Those of `process.next`, for work that one client does outside the rounds."""
        _, (*shared, states, data, configs) = self.public_arguments(RoundPlan([client], 1, 0))
        return *shared, states[0], data[0], configs[0]._replace(assignment=())

    def commit(self, outcome: Outcome) -> list[Logs]:
        """Makes rounds count, all or none, and returns their logs."""
        with DeferredSignals(saving=False):
            self.state, logs, counted = outcome.state, [], []
            for plan, reported, metrics in outcome.rounds:
                applied = metrics.pop("applied")
                counted += [reported] if applied else []
                logs.append(metrics | self.scheduler.book(plan, reported, applied))
                if len(reported) < len(plan.cohort):
                    self.left_out |= dict.fromkeys(self.scheduler.left_out(plan, reported))
            outcome.keep({id_: None for reported in counted for id_ in reported})
            if counted and self.trainer.layers.positions:
                sizes = self.population.sizes
                self.local_mean = _mean((sizes[id_], self.store[id_].local) for id_ in counted[-1])
        return logs

    def weights(self, which: str | None = None, client: Hashable = None) -> ModelWeights:
        """With the local layers of the `client`, if it has trained. By default what scores it."""
        algorithm, layers, sizes = self.run.algorithm, self.trainer.layers, self.population.sizes
        is_personal = which is None and algorithm.personalizes and client in sizes
        if is_personal and self.process.personal_model:
            model = self.runtime.invoke(self.process.personal_model, self.arguments_of(client))
            return layers.join(model, self.frozen)
        if which != "all_clients":
            shared = self.state.model(which or self.run.scored_model)
        elif self.run.keep_client_models:
            counts = ((n if algorithm.by_size else 1, id_) for id_, n in sizes.items() if n)
            shared = _mean((count, self.store[id_].model) for count, id_ in counts)
        else:
            raise InputError("'all_clients' needs Simulation(..., keep_client_models=True).")
        # An algorithm's own local layers never reach the server, not even as a mean.
        is_own = (
            is_personal or client in self.store or (which == "cloud" and algorithm.local_layers)
        )
        local = self.store[client].local if layers.positions and is_own else self.local_mean
        return layers.join(ClientModel(*shared, local), self.frozen)

    def set_weights(self, weights: ModelWeights) -> None:
        """Clients that have trained keep their local layers, and the others start from these."""
        if not all(map(np.array_equal, weights.frozen.tensors, self.frozen.tensors)):
            self.frozen = weights.frozen.map(self.runtime.to_device)
        if not self.ledger.counts.rounds:
            self.start = weights._replace(frozen=self.frozen)
            self.build(self.trainer)
            self.state, self.store.initial = self._first_states(weights)
        shared, statistics, self.local_mean = self.trainer.layers.split(weights)
        self.store.initial = self.store.initial._replace(local=self.local_mean)
        for id_ in list(self.store) if overrides(self.run.algorithm, "starting_weights") else ():
            # Or they would go on from their own models.
            self.store.put(id_, self.store[id_]._replace(algorithm=self.store.initial.algorithm))
        self.state = self.state._replace(
            cloud=shared,
            aggregate=shared,
            statistics=statistics,
            average=ModelState(shared, statistics),
        )

    def start_over(self, weights: ModelWeights) -> None:
        """From these weights, without what the algorithm, its optimizer and the clients hold."""
        self.store.clear()
        fresh, self.store.initial = self._first_states(weights)
        self.state = fresh._replace(round=self.state.round)
        self.set_weights(weights)
        self.ledger.counts.failures = ()

    def publish(self) -> None:
        """Shows the scored weights, and a schedule's position, in the Keras model."""
        self.trainer.model.write(self.weights())
        self.trainer.optimizer.show_step(int(self.ledger.counts.schedule_step))

    def model_was_changed(self) -> bool:
        return not self.trainer.model.holds(self.weights())
