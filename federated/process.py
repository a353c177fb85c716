"""An algorithm and a model as an iterative process of federated computations."""

from typing import Any

import federated_language as fl
import numpy as np
from keras import ops

from federated import batches, runtime, trees
from federated.algorithms.base import Training
from federated.clients.ledger import Pace, Settings, Visit
from federated.clients.population import ClientData
from federated.local_layers import Moving
from federated.model import ModelWeights
from federated.round_steps import Result, RoundSteps, Upload
from federated.runtime import values
from federated.training import Trained, Trainer
from federated.trees import Tree

_FLOAT = fl.TensorType(np.float32)
VISIT_TYPE = Visit(fl.TensorType(np.int32, (2,)), _FLOAT, batches.SHORT_BATCH_TYPE)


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
    """

    def __init__(self, steps: RoundSteps, data_type: ClientData, start: ModelWeights) -> None:
        runtime.install_default()
        self._locals: list[Any] = []
        trainer, types = steps.trainer, steps.trainer.model.weights_type

        def constants() -> Moving:
            moving = Moving(*start[:2])
            return trees.map_leaves(lambda t: ops.convert_to_tensor(np.asarray(t)), moving)

        start_server = self._local(lambda: steps.start_server(constants()))
        self.initial_client_state = self._local(lambda: steps.start_client(constants()))
        self.initialize = fl.federated_computation(
            lambda: fl.federated_eval(start_server, fl.SERVER)
        )

        state_type = start_server.type_signature.result
        client_type = self.initial_client_state.type_signature.result
        self.state_bytes = values.size_in_bytes(client_type)
        settings_type = Settings(pace_type(trainer), _FLOAT, _FLOAT)
        mean_gradient = types.trainable if trainer.track_gradient else None
        # Given, since inferring it would trace the local steps twice.
        trained_type = Trained(
            Training(types.trainable, _FLOAT, mean_gradient),
            types.statistics,
            trainer.model.metrics_type,
        )

        @fl.federated_computation(
            fl.FederatedType(state_type, fl.SERVER),
            fl.FederatedType(values.type_of(settings_type), fl.SERVER),
            fl.FederatedType(values.type_of(types.frozen), fl.CLIENTS, all_equal=True),
            fl.FederatedType(client_type, fl.CLIENTS),
            fl.FederatedType(values.type_of(data_type), fl.CLIENTS),
            fl.FederatedType(values.type_of(VISIT_TYPE), fl.CLIENTS),
        )
        def next_round(
            state: Any, settings: Any, frozen: Any, client_states: Any, data: Any, visits: Any
        ) -> Result:
            sent = fl.federated_broadcast(self._map(steps.send, state))
            told = fl.federated_broadcast(settings)
            client = self._map(steps.receive, sent, told, client_states, data.n, visits)
            trained = self._map(
                steps.train,
                client,
                sent[1].statistics,
                client_states.local,
                frozen,
                data,
                visits,
                told.pace,
                result=trained_type,
            )
            new_states, upload, tally, reported = self._map(
                steps.report, client, client_states, trained
            )
            mean = Upload(
                fl.federated_mean(upload.pseudo_gradient, tally.weight),
                fl.federated_mean(upload.statistics, tally.size),
                fl.federated_mean(upload.message, tally.weight),
            )
            new_state, metrics = self._map(
                steps.update, state, settings, fl.federated_zip(mean), fl.federated_sum(tally)
            )
            self.bytes_down = values.size_in_bytes(sent.type_signature.member[1])
            self.bytes_up = values.size_in_bytes(upload.type_signature.member)
            return Result(new_state, new_states, reported, metrics)

        self.next = next_round

    def _local(self, function: Any, *types: fl.Type, result: Tree = None) -> Any:
        self._locals.append(runtime.local_computation(*types, result=result)(function))
        return self._locals[-1]

    def _map(self, function: Any, *placed: Any, result: Tree = None) -> Any:
        """Calls `function` where its arguments are."""
        local = self._local(function, *(v.type_signature.member for v in placed), result=result)
        return fl.federated_map(local, placed[0] if len(placed) == 1 else fl.federated_zip(placed))
