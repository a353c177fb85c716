"""The work of a round at the server."""

import numpy as np
from keras import ops

from federated import trees
from federated.aggregators import Upload
from federated.algorithms.base import Algorithm, Cohort, Server
from federated.clients.ledger import Settings
from federated.parts import Parts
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
from federated.training.trainer import Trainer
from federated.weights import Tensor

Metrics = dict[str, Tensor]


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
            state = state._replace(clip=ops.array(self._privacy.clip, "float32"))
        if count := self.remembered:
            download = trees.map_leaves(ops.convert_to_tensor, self.send(state)[1])
            rows = trees.map_leaves(lambda t: ops.repeat(t[None], count, axis=0), download)
            state = state._replace(history=rows)
        return state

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
        state, metrics = self._step(state, settings, mean, tally)
        results = self._trainer.model.metric_results(tally.metrics)
        # NaN and not 0, which callbacks would take for the best loss yet.
        results = {name: ops.where(tally.clients > 0, v, np.nan) for name, v in results.items()}
        return state, results | metrics

    def update_privately(
        self, state: ServerState, settings: Settings, mean: Upload, next_clip: Tensor
    ) -> tuple[ServerState, Metrics]:
        """It has heard nothing from the clients but their noised mean."""
        clients, unknown = settings.noise.expected_clients, ops.array(np.nan, "float32")
        tally = Tally(clients, clients, unknown, unknown, unknown, ())
        new, metrics = self._step(state, settings, mean, tally)
        del metrics["client_drift"]
        return new._replace(clip=next_clip), metrics | {"clip": state.clip}

    def _step(
        self, state: ServerState, settings: Settings, mean: Upload, tally: Tally
    ) -> tuple[ServerState, Metrics]:
        """If no client reported, or the step is not finite, only the count of rounds moves."""
        cohort = Cohort(
            state.cloud - mean.pseudo_gradient,
            mean.pseudo_gradient,
            mean.message,
            total_rate=tally.weighted_rate / tally.weight,
            share=tally.weight / settings.population_weight,
            clients=tally.clients,
        )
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
        applied = ops.logical_and(tally.clients > 0, ops.isfinite(norm(new)))
        moved = dict(zip(ServerState._fields[1:6], select(applied, new, state[1:6]), strict=True))
        state = state._replace(round=state.round + 1, **moved)
        return state, {
            "cloud_norm": state.cloud.norm(),
            "h_norm": norm(weights_in(state.algorithm)),
            "client_drift": tally.drift / tally.clients,
            "client_learning_rate": self._trainer.optimizer.rates(*settings.pace[:2])[0],
            "applied": applied,
        }
