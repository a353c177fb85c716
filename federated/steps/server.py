"""The work of a round at the server."""

import numpy as np
from keras import ops

from federated import runtime, trees
from federated.aggregators import Upload
from federated.algorithms.base import Algorithm, Cohort, Server
from federated.clients.ledger import Pace, Settings
from federated.parts import Parts
from federated.privacy.mechanism import SECRET
from federated.steps.server_optimizer import ServerOptimizer
from federated.steps.sparsity import Sparsity
from federated.steps.values import (
    Download,
    ServerState,
    Tally,
    check_same_type,
    norm,
    select,
    weights_in,
)
from federated.training.local_layers import LocalLayers, Moving
from federated.training.trainer import Trainer, position_of
from federated.trees import Tree
from federated.weights import Tensor, Weights
from tfgda.errors import InputError

Metrics = dict[str, Tensor]


def _means(state: ServerState, mean: Upload) -> tuple[Weights, Weights, Tree]:
    """The first fields of a `Cohort`."""
    return state.cloud - mean.pseudo_gradient, mean.pseudo_gradient, mean.message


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
    """

    def __init__(
        self, algorithm: Algorithm, parts: Parts, trainer: Trainer, layers: LocalLayers
    ) -> None:
        self._algorithm, self._privacy = algorithm, parts.privacy
        self._trainer, self._layers = trainer, layers
        optimizer = parts.server_optimizer or algorithm.make_server_optimizer()
        shared = layers.shared(trainer.model.variables).trainable
        self.optimizer = optimizer and shared.tensors and ServerOptimizer(optimizer, shared)
        self._sparsity, self.remembered = Sparsity(shared), 0
        if parts.conditions and parts.is_buffered and not algorithm.reads_latest_cloud:
            self.remembered = parts.conditions.max_staleness + 1

    def start(self, start: Moving) -> ServerState:
        trainable, statistics = self._layers.shared(start)
        own = self._algorithm.initial_server_state(trainable.map(ops.zeros_like))
        state = ServerState(ops.zeros((), "int32"), trainable, trainable, statistics, own)
        if self.optimizer:
            state = state._replace(optimizer=self.optimizer.pure.initial_state(trainable))
        if self._privacy:
            state = state._replace(clip=ops.array(self._privacy._first_clip, "float32"))
        return self.forget(state) if self.remembered else state

    def forget(self, state: ServerState) -> ServerState:
        """As if all earlier rounds had sent what this one will."""
        download = trees.map_leaves(ops.convert_to_tensor, self.send(state)[1])
        rows = trees.map_leaves(lambda t: ops.repeat(t[None], self.remembered, axis=0), download)
        return state._replace(history=rows)

    def _server(self, state: ServerState) -> Server:
        round_ = ops.cast(state.round + 1, "float32")
        return Server(round_, state.cloud, state.aggregate, state.algorithm)

    def send(self, state: ServerState) -> tuple[Tensor, Download]:
        server = self._server(state)
        return server.round, Download(
            state.cloud, state.statistics, self._algorithm.broadcast(server)
        )

    def remember(self, state: ServerState, download: Download) -> ServerState:
        def write(rows: Tensor, row: Tensor) -> Tensor:
            at = ops.stack([(state.round + 1) % self.remembered, *[0] * len(row.shape)])
            return ops.slice_update(rows, at, row[None])

        return state._replace(history=trees.map_leaves(write, state.history, download))

    def update(
        self, state: ServerState, settings: Settings, mean: Upload, tally: Tally
    ) -> tuple[ServerState, Metrics]:
        share, rate = tally.weight / settings.population_weight, tally.weighted_rate / tally.weight
        cohort = Cohort(*_means(state, mean), rate, share, tally.clients)
        state, metrics = self._step(state, settings, mean, cohort, tally.drift / tally.clients)
        results = self._trainer.model.metric_results(tally.metrics)
        # NaN and not 0, which callbacks would take for the best loss yet.
        results = {name: ops.where(tally.clients > 0, v, np.nan) for name, v in results.items()}
        return state, results | metrics

    def update_privately(
        self,
        state: ServerState,
        settings: Settings,
        mean: Upload,
        clip: Tensor,
        next_clip: Tensor,
        figure: Tensor,
    ) -> tuple[ServerState, Metrics]:
        """It has heard nothing from the clients but their noised mean. Counts are expectations."""
        update = mean.pseudo_gradient.map(lambda new, old: ops.cast(new, old.dtype), state.cloud)
        mean, clients = mean._replace(pseudo_gradient=update), settings.noise.expected_clients
        kind = _CohortOfUnknownSteps if self._trainer.local_steps is None else Cohort
        share, rate = clients / settings.population_weight, self._total_rate(settings.pace)
        cohort = kind(*_means(state, mean), rate, share, clients)
        new, metrics = self._step(state, settings, mean, cohort, drift=None)
        del metrics["client_drift"]
        return new._replace(clip=next_clip), metrics | {"clip": clip, SECRET: figure}

    def _total_rate(self, pace: Pace) -> Tensor:
        """Of any client, where all take `local_steps`."""
        if (steps := self._trainer.local_steps) is None:
            return ops.array(np.nan, "float32")

        def add(carry: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
            position = position_of(pace, carry[0], ops.cast(steps, "float32"))
            return carry[0] + 1, carry[1] + self._trainer.optimizer.rates(pace.rate, position)[0]

        start = ops.zeros((), "int32"), ops.zeros((), "float32")
        return runtime.loop(lambda carry: carry[0] < steps, add, start)[1]

    def _step(
        self, state: ServerState, settings: Settings, mean: Upload, cohort: Cohort, drift: Tensor
    ) -> tuple[ServerState, Metrics]:
        """If no client reported, or the step is not finite, only the count of rounds moves."""
        step, slots = self._algorithm.aggregate_step(cohort), state.optimizer
        if self.optimizer:
            slots, aggregate = self.optimizer.step(slots, state.cloud, step, state.round)
        else:
            aggregate = state.cloud - step
        # Noise, for one, would bring pruned weights back.
        server, aggregate = self._server(state), self._sparsity.zeroed(aggregate)
        cloud, own = self._algorithm.update_server(server, cohort._replace(aggregate=aggregate))
        check_same_type("update_server", own, state.algorithm)
        statistics = mean.statistics.map(
            lambda new, old: ops.cast(new, old.dtype), state.statistics
        )
        new = (self._sparsity.zeroed(cloud), aggregate, statistics, own, slots)
        applied = ops.logical_and(cohort.clients > 0, ops.isfinite(norm(new)))
        moved = dict(zip(ServerState._fields[1:6], select(applied, new, state[1:6]), strict=True))
        state = state._replace(round=state.round + 1, **moved)
        return state, {
            "cloud_norm": state.cloud.norm(),
            "h_norm": norm(weights_in(state.algorithm)),
            "client_drift": drift,
            "client_learning_rate": self._trainer.optimizer.rates(*settings.pace[:2])[0],
            "applied": applied,
        }
