"""The work of a round at the server."""

import numpy as np
from keras import ops

from federated import hooks, rules, runtime, trees
from federated.algorithms.base import ClientModel, Cohort, Server
from federated.round.chain import Chain
from federated.round.messages import (
    Download,
    ServerState,
    Tally,
    as_tensors,
    norm,
    select,
    weights_in,
)
from federated.round.sparsity import Sparsity
from federated.run import Run
from federated.scheduling.ledger import Rates, Settings
from federated.training import randomness
from federated.training.local_layers import ModelState
from federated.training.optimizer import PureOptimizer
from federated.training.trainer import Trainer, position_of
from federated.trees import Tree
from federated.uploads import Upload
from federated.weights import Tensor, Weights
from tfgda.errors import InputError

Metrics = dict[str, Tensor]


def _averaged(average: ModelState, latest: ModelState, round_: Tensor) -> ModelState:
    """Round t weighs about t⁸, so it spans the last tenth or two of a run of any length."""
    share = 9 / (round_ + 8)

    def toward(old: Tensor, new: Tensor) -> Tensor:
        # A count among the statistics has no mean.
        return old + ops.cast(share, old.dtype) * (new - old) if "float" in str(old.dtype) else new

    return trees.map_leaves(toward, average, latest)


class _CohortOfUnknownSteps(Cohort):
    @property
    def total_rate(self) -> Tensor:
        raise InputError(
            "Under privacy the server cannot know Cohort.total_rate, which follows from the "
            "clients' sizes. Give local_steps, so that all take as many steps."
        )


class ServerSteps:
    """The functions that run at the server, in the order of a round.

    Attributes:
        remembered: how many rounds' downloads it keeps for clients that are behind.
        optimizer: any that takes the mean update as a gradient. Its schedule counts rounds.
        start_rates: that optimizer's, which it keeps.
    """

    def __init__(self, run: Run, trainer: Trainer, chain: Chain, sparsity: Sparsity) -> None:
        self._run, self._algorithm, self._trainer = run, run.algorithm, trainer
        self._chain, self._sparsity, self.remembered = chain, sparsity, 0
        given = run.server_optimizer or run.algorithm.make_server_optimizer()
        shared = trainer.layers.shared(trainer.model.variables).trainable.tensors
        self.optimizer = PureOptimizer(given, shared, "The server") if given and shared else None
        self.start_rates = self.optimizer.base_rates() if self.optimizer else None
        if run.conditions and run.buffer and not run.algorithm.reads_latest_cloud:
            self.remembered = run.conditions.max_staleness + 1

    def start(self, model: ClientModel) -> ServerState:
        weights = model.weights
        with randomness.drawing("server", self._run.seed):
            own = self._algorithm.server_state_from(model)
            stages = self._chain.server_states(weights.map(ops.zeros_like))
        state = ServerState(
            round=ops.zeros((), "int32"),
            cloud=weights,
            aggregate=weights,
            statistics=model.statistics,
            algorithm=own,
            optimizer=self.optimizer.initial_state(weights) if self.optimizer else (),
            stages=stages,
            average=ModelState(weights, model.statistics),
        )
        if not self.remembered:
            return state
        # As if all earlier rounds had sent what this one will.
        download = as_tensors(self.send(state)[1])
        rows = trees.map_leaves(lambda t: ops.repeat(t[None], self.remembered, axis=0), download)
        return state._replace(history=rows)

    def _server(self, state: ServerState) -> Server:
        round_ = ops.cast(state.round + 1, "float32")
        return Server(round_, state.cloud, state.aggregate, state.algorithm)

    def send(self, state: ServerState) -> tuple[Tensor, Download]:
        server = self._server(state)
        with randomness.drawing("send", self._run.seed, state.round):
            broadcast = self._algorithm.broadcast(server)
        return server.round, Download(state.cloud, state.statistics, broadcast)

    def remember(self, state: ServerState, download: Download) -> ServerState:
        def write(rows: Tensor, row: Tensor) -> Tensor:
            at = ops.stack([(state.round + 1) % self.remembered, *[0] * len(row.shape)])
            return ops.slice_update(rows, at, row[None])

        return state._replace(history=trees.map_leaves(write, state.history, download))

    def tell_stages(self, state: ServerState, settings: Settings) -> Tree:
        with randomness.drawing("tell", self._run.seed, state.round):
            return self._chain.broadcast(self._server(state).round, state.stages, settings.noise)

    def update(
        self, state: ServerState, settings: Settings, mean: Upload, figures: Tree, tally: Tally
    ) -> tuple[ServerState, Metrics]:
        share, rate = tally.weight / settings.population_weight, tally.weighted_rate / tally.weight
        counts = rate, share, tally.clients, settings.mean_size
        state, metrics = self._step(state, settings, mean, figures, Cohort, counts)
        # Under row privacy the clients count nothing.
        results = {} if self._run.row_privacy else self._trainer.model.metric_results(tally.metrics)
        # NaN and not 0, which callbacks would take for the best loss yet.
        results = {name: ops.where(tally.clients > 0, v, np.nan) for name, v in results.items()}
        for name in results.keys() & metrics.keys():
            raise InputError(f"A figure is named {name!r}, as a metric of the model is. Rename it.")
        return state, results | metrics | {"client_drift": tally.drift / tally.clients}

    def update_privately(
        self, state: ServerState, settings: Settings, total: Weights, figures: Tree
    ) -> tuple[ServerState, Metrics]:
        """It hears nothing from the clients but sums that get noise. Counts are expectations."""
        clients = settings.noise.expected_clients
        kind = _CohortOfUnknownSteps if self._trainer.local_steps is None else Cohort
        share, unknown = clients / settings.population_weight, ops.array(np.nan, "float32")
        counts = self._total_rate(settings.rates), share, clients, unknown
        return self._step(state, settings, Upload(total, Weights([]), ()), figures, kind, counts)

    def _total_rate(self, rates: Rates) -> Tensor:
        """Of any client, where all take `local_steps`."""
        if (steps := self._trainer.local_steps) is None:
            return ops.array(np.nan, "float32")

        def add(carry: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
            position = position_of(rates, carry[0], ops.cast(steps, "float32"))
            return carry[0] + 1, carry[1] + self._trainer.optimizer.rates(rates.base, position)[0]

        start = ops.zeros((), "int32"), ops.zeros((), "float32")
        return runtime.loop(lambda carry: carry[0] < steps, add, start)[1]

    def _step(
        self,
        state: ServerState,
        settings: Settings,
        combined: Upload,
        figures: Tree,
        kind: type[Cohort],
        counts: tuple[Tensor, ...],
    ) -> tuple[ServerState, Metrics]:
        """If no client reported, or the step is not finite, only the count of rounds moves."""
        server = self._server(state)
        with randomness.drawing("finish", self._run.seed, state.round):
            mean, stages, logs = self._chain.finish(
                combined, server.round, state.stages, figures, settings.noise
            )
        update, statistics = trees.map_leaves(
            lambda new, old: ops.cast(new, old.dtype), mean[:2], (state.cloud, state.statistics)
        )
        cohort = kind(state.cloud - update, update, mean.message, *counts)
        with randomness.drawing("step", self._run.seed, state.round):
            slots, aggregate = self._aggregate(state, cohort)
            result = self._algorithm.update_server(server, cohort._replace(aggregate=aggregate))
        cloud, own = hooks.pair("update_server", result, aggregate, "cloud model and state")
        hooks.like("update_server", cloud, aggregate)
        hooks.same_state("update_server", own, state.algorithm)
        steps_on = self._algorithm.extrapolates is None and cloud is not aggregate
        name = type(self._algorithm).__name__
        twice = steps_on and self._run.server_optimizer
        rules.enforce(twice, name, "a server optimizer", rules.STEPS_TWICE)
        new = state._replace(
            cloud=self._sparsity.zeroed(cloud),
            aggregate=aggregate,
            statistics=statistics,
            algorithm=own,
            optimizer=slots,
            stages=stages,
            history=(),
            average=_averaged(state.average, ModelState(aggregate, statistics), server.round),
        )
        applied = ops.logical_and(cohort.clients > 0, ops.isfinite(norm(new)))
        new = select(applied, new, state._replace(history=()))
        own = self._algorithm.figures(self._server(new))
        return new._replace(round=state.round + 1, history=state.history), logs | {
            "cloud_norm": new.cloud.norm(),
            "h_norm": norm(weights_in(new.algorithm)),
            "client_learning_rate": self._trainer.optimizer.rates(*settings.rates[:2])[0],
            **{name: ops.cast(figure, "float32") for name, figure in own.items()},
            "applied": applied,
        }

    def _aggregate(self, state: ServerState, cohort: Cohort) -> tuple[Tree, Weights]:
        """The optimizer's next state, and θ̄."""
        step = hooks.like("aggregate_step", self._algorithm.aggregate_step(cohort), state.cloud)
        slots, aggregate = state.optimizer, state.cloud - step
        if self.optimizer:
            rates = self.optimizer.rates(ops.array(self.start_rates, "float32"), state.round)
            slots, aggregate = self.optimizer.apply(slots, state.cloud, step, rates, state.round)
        # Noise, for one, would bring pruned weights back.
        return slots, self._sparsity.zeroed(aggregate)
