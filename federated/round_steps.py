"""The work of a round at the server and at a client, and the values that pass between them."""

from typing import Any, NamedTuple

import numpy as np
from keras import ops

from federated import trees
from federated.algorithms.base import Algorithm, Client, Cohort, Server, Training
from federated.clients.ledger import Pace, Settings, Visit
from federated.clients.population import ClientData
from federated.local_layers import LocalLayers, Moving
from federated.model import ModelWeights
from federated.runtime import values
from federated.training import Trained, Trainer
from federated.trees import Tree
from federated.weights import Tensor, Weights
from tfgda.errors import InputError


class ServerState(NamedTuple):
    round: Tensor  # how many are done
    cloud: Weights
    aggregate: Weights
    statistics: Weights
    algorithm: Tree


class ClientState(NamedTuple):
    algorithm: Tree
    model: Moving | None  # its latest shared weights, if kept
    local: Moving  # of its local layers


class Download(NamedTuple):
    cloud: Weights
    statistics: Weights
    broadcast: Tree


class Upload(NamedTuple):
    pseudo_gradient: Weights
    statistics: Weights
    message: Tree


class Tally(NamedTuple):
    """A client's bookkeeping, which the server sums."""

    clients: Tensor
    weight: Tensor
    size: Tensor
    weighted_rate: Tensor
    drift: Tensor
    metrics: tuple[Tensor, ...]


class Result(NamedTuple):
    state: ServerState
    client_states: list[ClientState]
    reported: list[Tensor]  # false for a client that was left out
    metrics: dict[str, Tensor]


def _select(condition: Tensor, chosen: Tree, otherwise: Tree = None) -> Tree:
    """`chosen` if `condition` holds, else `otherwise` or zeros."""
    chosen = trees.map_leaves(ops.convert_to_tensor, chosen)
    otherwise = trees.map_leaves(ops.zeros_like, chosen) if otherwise is None else otherwise
    return trees.map_leaves(lambda a, b: ops.where(condition, a, b), chosen, otherwise)


def _norm(tree: Tree) -> Tensor:
    """Not finite if any entry is not, or is so large that its square is not."""
    return Weights(ops.cast(leaf, "float32") for leaf in trees.leaves(tree)).norm()


def _check_same_type(hook: str, new: Tree, old: Tree) -> None:
    new, old = (values.type_of(trees.map_leaves(ops.convert_to_tensor, t)) for t in (new, old))
    if new != old:
        raise InputError(f"{hook} must return a state like the initial one, {old}; got {new}.")


class RoundSteps:
    """The functions that run at the server or at a client, in the order of a round."""

    def __init__(
        self, algorithm: Algorithm, trainer: Trainer, layers: LocalLayers, keep_models: bool
    ) -> None:
        self._algorithm, self.trainer = algorithm, trainer
        self._layers, self._keep_models = layers, keep_models

    def start_server(self, start: Moving) -> ServerState:
        trainable, statistics = self._layers.shared(start)
        own = self._algorithm.initial_server_state(trainable.map(ops.zeros_like))
        return ServerState(ops.zeros((), "int32"), trainable, trainable, statistics, own)

    def start_client(self, start: Moving) -> ClientState:
        shared = self._layers.shared(start)
        own = self._algorithm.initial_client_state(shared.trainable.map(ops.zeros_like))
        return ClientState(own, shared if self._keep_models else None, self._layers.local(start))

    def _server(self, state: ServerState) -> Server:
        round_ = ops.cast(state.round + 1, "float32")
        return Server(round_, state.cloud, state.aggregate, state.algorithm)

    def send(self, state: ServerState) -> tuple[Tensor, Download]:
        server = self._server(state)
        return server.round, Download(
            state.cloud, state.statistics, self._algorithm.broadcast(server)
        )

    def receive(
        self,
        sent: tuple[Tensor, Download],
        settings: Settings,
        state: ClientState,
        n: Tensor,
        visit: Visit,
    ) -> Client:
        round_, download = sent
        return Client(
            round_,
            download.cloud,
            download.broadcast,
            state.algorithm,
            ops.cast(n, "float32"),
            settings.mean_size,
            visit.running_mean_size,
        )

    def train(
        self,
        client: Client,
        statistics: Weights,
        local: Moving,
        frozen: Weights,
        data: ClientData,
        visit: Visit,
        pace: Pace,
    ) -> Trained:
        """Trains the whole model. The algorithm sees the shared weights alone."""
        division = self._layers.trainable

        def correction(weights: Weights) -> Weights | None:
            shift = self._algorithm.correction(client, division.shared(weights))
            return shift and division.join(shift, local.trainable.map(ops.zeros_like))

        start = self._layers.join(Moving(client.cloud, statistics), local)
        return self.trainer.train(ModelWeights(*start, frozen), correction, data, visit, pace)

    def report(
        self, client: Client, old: ClientState, trained: Trained
    ) -> tuple[ClientState, Upload, Tally, Tensor]:
        """A client with no data, or with a result that is not finite, reports zeros."""
        (whole_step, total_rate, mean_gradient), all_statistics, metrics = trained
        step, statistics = self._layers.shared(Moving(whole_step, all_statistics))
        local = self._layers.local(Moving(whole_step, all_statistics))
        local = local._replace(trainable=old.local.trainable - local.trainable)
        mean_gradient = mean_gradient and self._layers.trainable.shared(mean_gradient)
        training = Training(step, total_rate, mean_gradient)
        own, message = self._algorithm.update_client(client, training)
        _check_same_type("update_client", own, old.algorithm)
        model = Moving(client.cloud - step, statistics) if self._keep_models else None
        drift = step.norm()
        # The first of the metrics' variables is the sum of the loss.
        rest = _norm((own, message, statistics, local)) + metrics[0]
        good = ops.logical_and(client.size > 0, ops.isfinite(drift + rest))
        weight = client.size if self._algorithm.by_size else ops.ones(())
        tally = Tally(
            ops.ones(()), weight, client.size, weight * training.total_rate, drift, metrics
        )
        # Means are taken of floats; a statistic or a message may be a count.
        upload = Upload(
            training.pseudo_gradient, *trees.map_leaves(_to_float, (statistics, message))
        )
        state = _select(good, ClientState(own, model, local), old)
        return state, _select(good, upload), _select(good, tally), good

    def update(
        self, state: ServerState, settings: Settings, mean: Upload, tally: Tally
    ) -> tuple[ServerState, dict[str, Tensor]]:
        """If no client reported, or the step is not finite, only the count of rounds moves."""
        aggregate = state.cloud - mean.pseudo_gradient
        cohort = Cohort(
            aggregate,
            mean.pseudo_gradient,
            mean.message,
            total_rate=tally.weighted_rate / tally.weight,
            share=tally.weight / settings.population_weight,
        )
        cohort.clients = tally.clients
        cloud, own = self._algorithm.update_server(self._server(state), cohort)
        _check_same_type("update_server", own, state.algorithm)
        statistics = mean.statistics.map(
            lambda new, old: ops.cast(new, old.dtype), state.statistics
        )
        new = (cloud, aggregate, statistics, own)
        applied = ops.logical_and(tally.clients > 0, ops.isfinite(_norm(new)))
        state = ServerState(state.round + 1, *_select(applied, new, state[1:]))
        results = self.trainer.model.metric_results(tally.metrics)
        parts = trees.leaves(state.algorithm, lambda node: isinstance(node, Weights))
        return state, {
            # NaN and not 0, which callbacks would take for the best loss yet.
            **{name: ops.where(tally.clients > 0, v, np.nan) for name, v in results.items()},
            "theta_norm": state.cloud.norm(),
            "h_norm": _norm([part for part in parts if isinstance(part, Weights)]),
            "client_drift": tally.drift / tally.clients,
            "client_learning_rate": self.trainer.optimizer.rates(*settings.pace[:2])[0],
            "applied": applied,
        }


def _to_float(leaf: Any) -> Tensor:
    tensor = ops.convert_to_tensor(leaf)
    return tensor if "float" in str(tensor.dtype) else ops.cast(tensor, "float32")
