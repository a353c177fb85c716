"""An algorithm and a model as an iterative process of federated computations."""

from collections.abc import Callable
from typing import Any

import federated_language as fl
import numpy as np
from keras import ops

from federated import runtime, trees
from federated.aggregators import Mean
from federated.aggregators.base import Shares
from federated.algorithms.base import ClientModel, Training
from federated.configured import overrides
from federated.population.population import ClientData
from federated.privacy.mechanism import Noise
from federated.round.chain import Chain
from federated.round.client import ClientSteps
from federated.round.gossip import Gossip
from federated.round.messages import ClientState, Result, ResultWithUpdates, ServerState, weights_in
from federated.round.server import ServerSteps
from federated.round.sparsity import Sparsity
from federated.run import Run
from federated.runtime import type_trees
from federated.runtime.builder import Builder, Placed
from federated.scheduling.ledger import Assignment, ClientConfig, Rates, Settings
from federated.training import batches
from federated.training.private_steps import SECRETS_TYPE
from federated.training.trainer import Trainer
from federated.trees import Tree
from federated.weights import Weights

_FLOAT, _INT, _KEY = (
    fl.TensorType(np.float32),
    fl.TensorType(np.int32),
    fl.TensorType(np.int32, (2,)),
)
CONFIG_TYPE = ClientConfig(_KEY, _FLOAT, batches.SHORT_BATCH_TYPE)


def rates_type(trainer: Trainer) -> Rates:
    return Rates(fl.TensorType(np.float32, (len(trainer.optimizer.optimizers),)), _FLOAT, _FLOAT)


class Process:
    """The federated computations of a simulation.

    Attributes:
        initialize: `( -> ServerState@SERVER)`.
        next: one round: `(state, settings, frozen, client_states, data, configs) -> Result`.
        initial_client_state: `( -> ClientState)`, for a client that has not trained yet.
        personal_model: if the algorithm has that hook. It takes one client's arguments of `next`,
            with no noise and no assignment, and returns a `ClientModel`.
        bytes_down, bytes_up: what one client receives and sends in a round, by the types of the
            weights and messages that `next` broadcasts and averages.
        state_bytes: what one client keeps between rounds.
    """

    def __init__(
        self,
        run: Run,
        trainer: Trainer,
        gossip: Gossip | None,
        data_type: ClientData,
        start: ClientModel,
    ) -> None:
        runtime.install_runtime()
        self._run, self._trainer, self._gossip, self._build = run, trainer, gossip, Builder()
        self._sparsity = Sparsity(trainer.layers.shared(trainer.model.variables).trainable)
        chain = Chain(run, self._sparsity)
        self.server = server = ServerSteps(run, trainer, chain, self._sparsity)
        self.client = client = ClientSteps(run, trainer, chain)

        def constants() -> ClientModel:
            return trees.map_leaves(lambda t: ops.convert_to_tensor(np.asarray(t)), start)

        def starting(begin: Callable[[ClientModel], Tree]) -> Any:
            # Typed without the constants, which would be copied into the trace.
            result = self._build.result_type(begin, type_trees.type_of(start))
            return self._build.local(lambda: begin(constants()), result=result)

        start_server, self.initial_client_state = starting(server.start), starting(client.start)
        self.initialize = fl.federated_computation(
            lambda: fl.federated_eval(start_server, fl.SERVER)
        )
        client_type = self.initial_client_state.type_signature.result
        self.state_bytes = type_trees.size_in_bytes(client_type)
        noise = Noise(_KEY, _FLOAT, _FLOAT, _FLOAT) if run.client_privacy else ()
        assignment = Assignment(_INT, _FLOAT, _INT, _INT, _INT) if run.takes_assignments else ()
        secrets = SECRETS_TYPE if run.row_privacy else ()
        settings = Settings(rates_type(trainer), _FLOAT, _FLOAT, noise)
        frozen, type_of = trainer.model.weights_type.frozen, type_trees.type_of

        @fl.federated_computation(
            fl.FederatedType(start_server.type_signature.result, fl.SERVER),
            fl.FederatedType(type_of(settings), fl.SERVER),
            fl.FederatedType(type_of(frozen), fl.CLIENTS, all_equal=True),
            fl.FederatedType(client_type, fl.CLIENTS),
            fl.FederatedType(type_of(data_type), fl.CLIENTS),
            fl.FederatedType(
                type_of(CONFIG_TYPE._replace(assignment=assignment, secrets=secrets)), fl.CLIENTS
            ),
        )
        def next_round(
            state: Placed,
            settings: Placed,
            frozen: Placed,
            client_states: Placed,
            data: Placed,
            configs: Placed,
        ) -> Result | ResultWithUpdates:
            at = self._build.map
            state, sent, told, broadcasts = self._distribute(state, settings, configs)
            clients = at(client.receive, sent, told, client_states, data.n, configs)
            training = self._train(
                clients, sent[1].statistics, client_states.local, frozen, data, configs, told.rates
            )
            reports = at(
                client.report, clients, client_states, training, configs, told.rates, broadcasts
            )
            self.bytes_up = self._bytes(reports.travelling)
            states = self._exchange(sent[0], reports, configs)
            state, metrics = self._conclude(state, settings, told, reports)
            result = Result(state, states, reports.good, metrics)
            return ResultWithUpdates(*result, training[0]) if run.diagnostics else result

        self.next, self.personal_model = next_round, None
        if overrides(run.algorithm, "personal_model"):
            server_type = start_server.type_signature.result
            types = (
                server_type,
                settings._replace(noise=()),
                frozen,
                client_type,
                data_type,
                CONFIG_TYPE,
            )
            self._build.result_type(self._personal_model, *map(type_of, types))  # to refuse early
            model = trainer.layers.split(trainer.model.weights_type)
            self.personal_model = self._build.local(self._personal_model, *types, result=model)

    def _personal_model(
        self,
        state: ServerState,
        settings: Settings,
        frozen: Weights,
        own: ClientState,
        data: ClientData,
        config: ClientConfig,
    ) -> ClientModel:
        client = self.client.receive(self.server.send(state), settings, own, data.n, config)
        model = ClientModel(*state.model(self._run.scored_model), own.local)
        return self.client.personal_model(client, model, frozen, data, config, settings.rates)

    def _bytes(self, placed: Placed) -> int:
        return self._sparsity.size_in_bytes(placed.type_signature.member)

    def _distribute(self, state: Placed, settings: Placed, configs: Placed) -> tuple[Placed, ...]:
        """The server's state; and at the clients the download, settings and stages' broadcasts."""
        at = self._build.map
        outgoing = at(self.server.send, state)
        sent, self.bytes_down = fl.federated_broadcast(outgoing), self._bytes(outgoing[1])
        broadcasts = at(self.server.tell_stages, state, settings)
        for index, stage in enumerate(self._run.stages):
            if not stage.needs_each_upload:
                self.bytes_down += self._bytes(at(weights_in, broadcasts[index]))
        if self.server.remembered:
            state = at(self.server.remember, state, outgoing[1])
            sent = at(self.client.recall, fl.federated_broadcast(state.history), sent[0], configs)
        if self._run.client_privacy:
            settings = at(lambda all_: all_._replace(noise=()), settings)
        return state, sent, fl.federated_broadcast(settings), fl.federated_broadcast(broadcasts)

    def _train(self, *arguments: Placed) -> Placed:
        if overrides(self._run.algorithm, "train", "gradient"):
            # This also shows now whether the model suits those hooks.
            result = self._build.result_type(
                self.client.train, *(one.type_signature.member for one in arguments)
            )
        else:
            # Given, since inferring it would trace the local steps twice.
            trainer = self._trainer
            model = trainer.layers.split(trainer.model.weights_type)
            mean = model.weights if trainer.track_gradient else None
            result = Training(model.weights, _FLOAT, mean, model, (), trainer.model.metrics_type)
        return self._build.map(self.client.train, *arguments, result=result)

    def _exchange(self, round_: Placed, reports: Placed, configs: Placed) -> Placed:
        """The clients' states, after any gossip."""
        if not self._gossip:
            return reports.state
        states = self._gossip.exchange(self._build, round_, reports.state, configs, reports.good)
        models = self._build.map(lambda state: weights_in(state.algorithm), states)
        self.bytes_up = self.bytes_down = round(self._gossip.peers * self._bytes(models))
        return states

    def _conclude(self, state: Placed, settings: Placed, told: Placed, reports: Placed) -> Placed:
        """The server's next state, and the round's metrics."""
        build, run, tally = self._build, self._run, reports.tally
        combiner, figures = run.combiner, fl.federated_sum(reports.figures)
        if run.client_privacy:
            assert isinstance(combiner, Mean)
            total = combiner._total(build, reports.upload.pseudo_gradient)
            return build.map(self.server.update_privately, state, settings, total, figures)
        shares = Shares(tally.clients, tally.weight, tally.size, told.mean_size)
        if alike := any(stage.counts_alike for stage in run.stages):
            shares = shares._replace(weight=tally.clients, size=tally.clients)
        if alike or not run.algorithm.by_size:
            shares = shares._replace(mean_weight=build.map(ops.ones_like, told.mean_size))
        mean, logs = combiner._combine(build, reports.upload, shares)
        sums = figures, fl.federated_sum(tally)
        state, metrics = build.map(self.server.update, state, settings, mean, *sums)
        if logs:
            metrics = build.map(lambda own, more: own | more, metrics, fl.federated_zip(logs))
        return state, metrics
