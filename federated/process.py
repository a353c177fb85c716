"""An algorithm and a model as an iterative process of federated computations."""

from typing import Any

import federated_language as fl
import numpy as np
from keras import ops

from federated import runtime, trees
from federated.aggregators import Mean
from federated.aggregators.base import Shares
from federated.algorithms.base import Training
from federated.clients.ledger import Orders, Pace, Settings, Visit
from federated.clients.population import ClientData
from federated.privacy.mechanism import Noise
from federated.runtime import values
from federated.steps.builder import Builder
from federated.steps.client import ClientSteps
from federated.steps.gossip import Gossip
from federated.steps.server import ServerSteps
from federated.steps.values import Result, weights_in
from federated.training import batches
from federated.training.local_layers import Moving
from federated.training.model import ModelWeights
from federated.training.trainer import Trained, Trainer

_FLOAT, _INT, _KEY = (
    fl.TensorType(np.float32),
    fl.TensorType(np.int32),
    fl.TensorType(np.int32, (2,)),
)
VISIT_TYPE = Visit(_KEY, _FLOAT, batches.SHORT_BATCH_TYPE)


def pace_type(trainer: Trainer) -> Pace:
    return Pace(fl.TensorType(np.float32, (len(trainer.optimizer.optimizers),)), _FLOAT, _FLOAT)


class Process:
    """The federated computations of a simulation.

    Attributes:
        initialize: `( -> ServerState@SERVER)`.
        next: one round: `(state, settings, frozen, client_states, data, visits) -> Result`.
        initial_client_state: `( -> ClientState)`, for a client that has not trained yet.
        bytes_down, bytes_up: what one client receives and sends in a round, by the types of the
            weights and messages that `next` broadcasts and averages.
        state_bytes: what one client keeps between rounds.
        takes_orders: whether each visit has `Orders`.
    """

    def __init__(
        self,
        server: ServerSteps,
        client: ClientSteps,
        gossip: Gossip | None,
        data_type: ClientData,
        start: ModelWeights,
    ) -> None:
        runtime.install_runtime()
        self._server, self._client, self._gossip = server, client, gossip
        self._build, parts, trainer = Builder(), client.parts, client.trainer

        def constants() -> Moving:
            moving = Moving(*start[:2])
            return trees.map_leaves(lambda t: ops.convert_to_tensor(np.asarray(t)), moving)

        start_server = self._build.local(lambda: server.start(constants()))
        self.initial_client_state = self._build.local(lambda: client.start(constants()))
        self.initialize = fl.federated_computation(
            lambda: fl.federated_eval(start_server, fl.SERVER)
        )

        client_type = self.initial_client_state.type_signature.result
        self.state_bytes = values.size_in_bytes(client_type)
        self.takes_orders = bool(gossip or parts.attack or parts.conditions)
        noise = Noise(_KEY, _FLOAT, _FLOAT, _FLOAT) if parts.privacy else ()
        visit = VISIT_TYPE._replace(
            orders=Orders(_INT, _FLOAT, _INT, _INT) if self.takes_orders else ()
        )

        @fl.federated_computation(
            fl.FederatedType(start_server.type_signature.result, fl.SERVER),
            fl.FederatedType(
                values.type_of(Settings(pace_type(trainer), _FLOAT, _FLOAT, noise)), fl.SERVER
            ),
            fl.FederatedType(values.type_of(trainer.model.weights_type.frozen), fl.CLIENTS, True),
            fl.FederatedType(client_type, fl.CLIENTS),
            fl.FederatedType(values.type_of(data_type), fl.CLIENTS),
            fl.FederatedType(values.type_of(visit), fl.CLIENTS),
        )
        def next_round(
            state: Any, settings: Any, frozen: Any, client_states: Any, data: Any, visits: Any
        ) -> Result:
            state, sent, told = self._distribute(state, settings, visits)
            states, upload, tally, good = self._work(
                sent, told, frozen, client_states, data, visits
            )
            state, metrics = self._conclude(state, settings, told, upload, tally)
            return Result(state, states, good, metrics)

        self.next = next_round

    def _bytes(self, placed: Any) -> int:
        return self._client.sparsity.size_in_bytes(placed.type_signature.member)

    def _distribute(self, state: Any, settings: Any, visits: Any) -> tuple[Any, Any, Any]:
        """The server's state, and what the clients are sent and told."""
        at = self._build.map
        outgoing = at(self._server.send, state)
        sent, self.bytes_down = fl.federated_broadcast(outgoing), self._bytes(outgoing[1])
        if self._server.remembered:
            state = at(self._server.remember, state, outgoing[1])
            sent = at(self._client.recall, fl.federated_broadcast(state.history), sent[0], visits)
        if self._client.parts.privacy:
            settings = at(lambda all_: all_._replace(noise=()), settings)
        return state, sent, fl.federated_broadcast(settings)

    def _work(
        self, sent: Any, told: Any, frozen: Any, states: Any, data: Any, visits: Any
    ) -> tuple[Any, Any, Any, Any]:
        """The clients' new states, uploads and tallies, and whether each reports."""
        at, steps, trainer = self._build.map, self._client, self._client.trainer
        trainable, statistics, _ = trainer.model.weights_type
        # Given, since inferring it would trace the local steps twice.
        training = Training(trainable, _FLOAT, trainable if trainer.track_gradient else None)
        result = Trained(training, statistics, trainer.model.metrics_type)
        client = at(steps.receive, sent, told, states, data.n, visits)
        start = client, sent[1].statistics, states.local, frozen
        trained = at(steps.train, *start, data, visits, told.pace, result=result)
        states, upload, tally, good = at(steps.report, client, states, trained, visits)
        travelling = upload
        if steps.parts.compression:
            states, travelling, upload = at(steps.compress, states, upload, visits, good)
        self.bytes_up = self._bytes(travelling)
        if self._gossip:
            states = self._gossip.exchange(self._build, sent[0], states, visits, good)
            models = at(lambda state: weights_in(state.algorithm), states)
            self.bytes_up = self.bytes_down = round(self._gossip.peers * self._bytes(models))
        return states, upload, tally, good

    def _conclude(self, state: Any, settings: Any, told: Any, upload: Any, tally: Any) -> Any:
        """The server's next state, and the round's metrics."""
        build, parts = self._build, self._client.parts
        if parts.privacy:
            assert isinstance(parts.mean, Mean)
            placed = upload.pseudo_gradient, tally.clients, state.clip, settings.noise
            released = parts.privacy._aggregate(build, parts.mean, placed)
            return build.map(self._server.update_privately, state, settings, *released)
        by_size = self._client.algorithm.by_size
        usual = told.mean_size if by_size else build.map(ops.ones_like, told.mean_size)
        shares = Shares(tally.clients, tally.weight, tally.size, usual)
        mean, logs = parts.mean._aggregate(build, upload, shares)
        state, metrics = build.map(
            self._server.update, state, settings, mean, fl.federated_sum(tally)
        )
        if logs:
            metrics = build.map(lambda own, more: own | more, metrics, fl.federated_zip(logs))
        return state, metrics
