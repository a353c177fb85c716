"""The work of a round at a client."""

from typing import Any

from keras import ops

from federated import trees
from federated.aggregators import Upload
from federated.algorithms.base import Algorithm, Client, Training
from federated.clients.ledger import Pace, Settings, Visit
from federated.clients.population import ClientData
from federated.configured import overrides
from federated.parts import Parts
from federated.steps.sparsity import Sparsity
from federated.steps.values import ClientState, Download, Tally, check_same_type, norm, select
from federated.training import batches
from federated.training.local_layers import LocalLayers, Moving
from federated.training.model import ModelWeights
from federated.training.trainer import Trained, Trainer
from federated.trees import Tree
from federated.weights import Tensor, Weights
from tfgda.errors import InputError


class ClientSteps:
    """The functions that run at a client, in the order of a round."""

    def __init__(
        self,
        algorithm: Algorithm,
        parts: Parts,
        trainer: Trainer,
        layers: LocalLayers,
        keep_models: bool,
    ) -> None:
        self.algorithm, self.parts, self.trainer = algorithm, parts, trainer
        self._layers, self._keep_models = layers, keep_models
        self.sparsity = Sparsity(layers.shared(trainer.model.variables).trainable)

    def start(self, start: Moving) -> ClientState:
        shared, compressor = self._layers.shared(start), self.parts.compression
        zeros = shared.trainable.map(ops.zeros_like)
        own, model = (
            self.algorithm.initial_client_state(zeros),
            shared if self._keep_models else None,
        )
        state = ClientState(own, model, self._layers.local(start))
        if compressor:
            zeros = self.sparsity.packed(zeros)
            error = zeros if compressor.error_feedback else ()
            return state._replace(compression=(error, compressor.initial_state(zeros)))
        return state

    def recall(self, history: Download, round_: Tensor, visit: Visit) -> tuple[Tensor, Download]:
        """What the client downloaded when it began."""
        at = ops.cast(round_, "int32") - visit.orders.staleness
        # Not `rows[at]`, which TensorFlow compiles anew for each value.
        return round_, trees.map_leaves(lambda t: ops.take(t, at % t.shape[0], axis=0), history)

    def receive(
        self,
        sent: tuple[Tensor, Download],
        settings: Settings,
        state: ClientState,
        n: Tensor,
        visit: Visit,
    ) -> Client:
        (round_, download), size = sent, ops.cast(n, "float32")
        # Under privacy, no client may learn of the others' sizes.
        means = (
            (size, size) if self.parts.privacy else (settings.mean_size, visit.running_mean_size)
        )
        return Client(round_, download.cloud, download.broadcast, state.algorithm, size, *means)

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
            shift = self.algorithm.correction(client, division.shared(weights))
            return shift and division.join(shift, local.trainable.map(ops.zeros_like))

        start = self._layers.join(
            Moving(self.algorithm.starting_weights(client), statistics), local
        )
        return self.trainer.train(ModelWeights(*start, frozen), correction, data, visit, pace)

    def report(
        self, client: Client, old: ClientState, trained: Trained, visit: Visit
    ) -> tuple[ClientState, Upload, Tally, Tensor]:
        """A client with no data, or with a result that is not finite, reports zeros."""
        algorithm, layers = self.algorithm, self._layers
        (whole_step, total_rate, mean_gradient), all_statistics, metrics = trained
        step, statistics = layers.shared(Moving(whole_step, all_statistics))
        local = layers.local(Moving(whole_step, all_statistics))
        local = local._replace(trainable=old.local.trainable - local.trainable)
        training = Training(
            step, total_rate, mean_gradient and layers.trainable.shared(mean_gradient)
        )
        own, message = algorithm.update_client(client, training)
        check_same_type("update_client", own, old.algorithm)
        if self.parts.privacy and trees.leaves(message):
            raise InputError(
                f"Privacy cannot go with {type(algorithm).__name__}: its messages would reach the "
                "server without noise. Use FedAvg, FedProx or FedAdam."
            )
        sent = algorithm.client_upload(client, training)
        sent = visit.orders.scale * sent if visit.orders else sent
        end = Moving(client.cloud - step, statistics)
        if overrides(algorithm, "starting_weights"):
            end = Moving(algorithm.starting_weights(client._replace(state=own)), statistics)
        drift = step.norm()
        # The first of the metrics' variables is the sum of the loss.
        rest = norm((own, message, statistics, local, () if sent is step else sent))
        rest += ops.cast(metrics[0], "float32")
        good = ops.logical_and(client.size > 0, ops.isfinite(drift + rest))
        one = ops.ones((), "float32")
        weight = client.size if algorithm.by_size else one
        tally = Tally(one, weight, client.size, weight * total_rate, drift, metrics)
        # Means are taken of floats; a statistic or a message may be a count.
        upload = Upload(sent, *trees.map_leaves(_to_float, (statistics, message)))
        new = old._replace(algorithm=own, model=end if self._keep_models else None, local=local)
        return select(good, new, old), select(good, upload), select(good, tally), good

    def compress(
        self, state: ClientState, upload: Upload, visit: Visit, good: Tensor
    ) -> tuple[ClientState, Upload, Upload]:
        """The upload as it travels, and as the server reads it."""
        compressor, (error, own) = self.parts.compression, state.compression
        assert compressor
        update = self.sparsity.packed(upload.pseudo_gradient)
        update = update + error if error else update
        payload, own = compressor.encode(update, own, batches.mix(visit.key[0], visit.key[1]))
        read = compressor.decode(payload, update.map(ops.zeros_like))
        check_same_type("encode", own, state.compression[1])
        kept = select(good, (update - read if error else (), own), state.compression)
        read = self.sparsity.unpacked(select(good, read))
        uploads = (upload._replace(pseudo_gradient=one) for one in (payload, read))
        return state._replace(compression=kept), next(uploads), next(uploads)


def _to_float(leaf: Any) -> Tree:
    tensor = ops.convert_to_tensor(leaf)
    return tensor if "float" in str(tensor.dtype) else ops.cast(tensor, "float32")
