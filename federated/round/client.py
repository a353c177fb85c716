"""The work of a round at a client. It needs that client's rows and state, and no other's."""

import functools
from typing import Any, NamedTuple

from keras import ops

from federated import hooks, rules, trees
from federated.algorithms.base import Client, ClientModel, LocalTrainer, Report, Training
from federated.configured import overrides
from federated.population.population import ClientData
from federated.round.chain import Chain, Sent
from federated.round.messages import ClientState, Download, Tally, norm, select
from federated.run import Run
from federated.scheduling.ledger import ClientConfig, Rates, Settings
from federated.training import randomness
from federated.training.local_layers import ModelState
from federated.training.trainer import Trainer
from federated.trees import Tree
from federated.uploads import Upload
from federated.weights import Tensor, Weights
from tfgda.errors import InputError


class Reported(NamedTuple):
    """All zeros, but for the state, if the client is left out."""

    state: ClientState
    good: Tensor
    upload: Upload
    tally: Tally
    figures: Tree
    travelling: Upload


class ClientSteps:
    """The functions that run at a client, in the order of a round."""

    def __init__(self, run: Run, trainer: Trainer, chain: Chain) -> None:
        self._run, self._algorithm, self._trainer, self._chain = run, run.algorithm, trainer, chain

    def start(self, model: ClientModel) -> ClientState:
        shared = ModelState(*model[:2]) if self._run.keep_client_models else None
        with randomness.drawing("client", self._run.seed):
            stages = self._chain.client_states(model.weights.map(ops.zeros_like))
            own = self._algorithm.client_state_from(model)
        return ClientState(own, shared, model.local, stages)

    def recall(
        self, history: Download, round_: Tensor, config: ClientConfig
    ) -> tuple[Tensor, Download]:
        """What the client downloaded when it began."""
        at = ops.cast(round_, "int32") - config.assignment.staleness
        # Not `rows[at]`, which TensorFlow compiles anew for each value.
        return round_, trees.map_leaves(lambda t: ops.take(t, at % t.shape[0], axis=0), history)

    def receive(
        self,
        sent: tuple[Tensor, Download],
        settings: Settings,
        state: ClientState,
        n: Tensor,
        config: ClientConfig,
    ) -> Client:
        (round_, download), size = sent, ops.cast(n, "float32")
        # Under privacy, no client may learn of the others' sizes.
        means = (
            (size, size)
            if self._run.client_privacy
            else (settings.mean_size, config.running_mean_size)
        )
        return Client(round_, download.cloud, download.broadcast, state.algorithm, size, *means)

    def train(
        self,
        client: Client,
        statistics: Weights,
        local: ModelState,
        frozen: Weights,
        data: ClientData,
        config: ClientConfig,
        rates: Rates,
    ) -> Training:
        algorithm = self._algorithm
        with randomness.drawing("train", config.key):
            start = hooks.like("starting_weights", algorithm.starting_weights(client), client.cloud)
            model = ClientModel(start, statistics, local)
            trainer = self._local(client, model, frozen, data, config, rates)
            training = algorithm.train(client, trainer)
        if not isinstance(training, Training):
            raise InputError(
                f"train must return what local.train gave, Training({hooks.describe(start)}, ...); "
                f"got {hooks.describe(training)}."
            )
        hooks.like("train", training.pseudo_gradient, start, "as its pseudo_gradient weights")
        hooks.like("train", training.model, model, "as its model one like local.model")
        return training

    def _local(self, client: Client, model: ClientModel, *more: Any) -> LocalTrainer:
        gradient = functools.partial(self._algorithm.gradient, client)
        return LocalTrainer(self._trainer, model, gradient, *more)

    def personal_model(self, client: Client, model: ClientModel, *more: Any) -> ClientModel:
        """It is no part of a round. `more` are the last arguments of `train`."""
        local = self._local(client, model, *more)
        with randomness.drawing("score", local._config.key):
            own = self._algorithm.personal_model(client, local)
        return hooks.like("personal_model", own, model, "a model like local.model")

    def report(
        self,
        client: Client,
        old: ClientState,
        training: Training,
        config: ClientConfig,
        rates: Rates,
        broadcasts: Tree,
    ) -> Reported:
        """A client with no data, or with a result that is not finite, is left out."""
        algorithm, (weights, statistics, local) = self._algorithm, training.model
        with randomness.drawing("report", config.key):
            result = algorithm.update_client(client, training)
            update = hooks.like("client_upload", algorithm.client_upload(client, training), weights)
        own, message = hooks.pair("update_client", result, old.algorithm, "state and message")
        hooks.same_state("update_client", own, old.algorithm)
        rules.enforce(
            self._run.client_privacy and trees.leaves(message),
            "Privacy",
            type(algorithm).__name__,
            "its messages would reach the server without noise. Use FedAvg, FedProx or FedAdam.",
        )
        update = config.assignment.scale * update if config.assignment else update
        # Means are taken of floats; a statistic or a message may be a count.
        upload = Upload(update, *trees.map_leaves(_to_float, (statistics, message)))
        with randomness.drawing("upload", config.key):
            sent = self._chain.apply(upload, client.round, config, old.stages, broadcasts)
            upload = self._as_read(sent, client, rates)

        drift = training.pseudo_gradient.norm()
        updates = dict.fromkeys([training.pseudo_gradient, update, upload.pseudo_gradient])
        rest = norm((own, local, sent.states, upload[1:], [*updates][1:]))
        loss = ops.cast(training.metrics[0], "float32")  # its sum
        good = ops.logical_and(client.size > 0, ops.isfinite(drift + rest + loss))
        one = ops.ones((), "float32")
        weight = client.size if algorithm.by_size else one
        rate = weight * training.total_rate
        tally = Tally(one, weight, client.size, rate, drift, training.metrics)
        if overrides(algorithm, "starting_weights"):
            weights = algorithm.starting_weights(client._replace(state=own))
        new = ClientState(own, old.model and ModelState(weights, statistics), local, sent.states)
        upload, tally, figures = select(good, (upload, tally, sent.figures))
        return Reported(select(good, new, old), good, upload, tally, figures, sent.travelling)

    def _as_read(self, sent: Sent, client: Client, rates: Rates) -> Upload:
        """The server's work on one upload, which is done here so that uploads need not wait."""
        middle = self._trainer.optimizer.rates(rates.base, rates.first_step + rates.steps / 2)[0]
        update, _, message = sent.upload
        report = Report(update, message, client.size, client.mean_size, middle)
        read = trees.map_leaves(_to_float, self._algorithm.read_report(report))
        return sent.upload._replace(message=read)


def _to_float(leaf: Any) -> Tree:
    tensor = ops.convert_to_tensor(leaf)
    return tensor if "float" in str(tensor.dtype) else ops.cast(tensor, "float32")
