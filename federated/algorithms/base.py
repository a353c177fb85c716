"""What an algorithm sees and what it decides. All weights here are the shared trainable ones."""

import math
from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple

import numpy as np
from keras import ops

from federated import hooks
from federated.configured import Configured, overrides
from federated.training.local_layers import ClientModel
from federated.training.local_trainer import LocalTrainer, Training
from federated.training.step import Step
from federated.training.trainer import Setup
from federated.trees import Tree
from federated.weights import Scalar, Tensor, Weights
from tfgda.errors import check_choice

__all__ = [
    *("Algorithm", "Client", "ClientModel", "Cohort", "LocalTrainer", "Report"),
    *("Server", "Setup", "Step", "Training"),
]


#: The models that the server has.
SCORED = "aggregate", "cloud", "average"


class Client(NamedTuple):
    """A client at the start of its work in a round. Numbers are float32 scalars."""

    round: Tensor  # t, from 1
    cloud: Weights  # θ^(t−1)
    broadcast: Tree  # what `Algorithm.broadcast` sent with it
    state: Tree  # what this client kept from its last round
    size: Tensor  # n_i
    mean_size: Tensor  # m, over the population
    running_mean_size: Tensor  # m̂, over the reports so far


class Report(NamedTuple):
    """What the server has received from one client."""

    pseudo_gradient: Weights  # after any compression
    message: Tree  # from `Algorithm.update_client`
    size: Tensor  # n_i
    mean_size: Tensor  # m
    learning_rate: Tensor  # η_t; under a schedule, in the middle of the round


class Server(NamedTuple):
    """The server, as an algorithm sees it."""

    round: Tensor  # t
    cloud: Weights  # θ^(t−1)
    aggregate: Weights  # θ̄^(t−1)
    state: Tree  # what `Algorithm.update_server` last returned


class Cohort(NamedTuple):
    """The means of what the round's clients reported, weighted as `Algorithm.by_size` says."""

    aggregate: Weights  # θ̄^t
    pseudo_gradient: Weights  # ḡ, the mean upload. By default θ̄^t = θ^(t−1) − ḡ
    message: Tree  # of those that `Algorithm.update_client`, or `read_report`, returned
    total_rate: Tensor  # of `Training.total_rate`
    share: Tensor  # of the population, by the same weights: Σ p_i, or f
    clients: Tensor  # how many reported
    mean_size: Scalar = math.nan  # m, over the population; NaN under `Privacy`


class Algorithm(Configured):
    """The base of all algorithms. On its own it averages; override what yours does otherwise.

    The methods are traced and compiled, so they compute with `Weights` and `keras.ops`, and
    keep nothing on `self`. States and messages are trees of tensors and `Weights`, whose
    structure stays the same from round to round.

    Args:
        unequal: how clients of different sizes count. "weight" weights their reports by size.
            "rescale" is the authors' form: a plain mean, with corrections scaled by m/n_i.
            "plain" is a plain mean with nothing scaled.
    """

    #: Whether the rules use N, m or `Cohort.share`. If so, no client may join during a run.
    needs_fixed_population: ClassVar[bool] = False

    #: Whether the rules hold only if all clients of a round start from the same cloud model.
    needs_same_model: ClassVar[bool] = False

    #: Whether the server steps beyond the mean. If None, that is read off `update_server`.
    extrapolates: ClassVar[bool | None] = None

    #: The model that is scored and saved: one of `SCORED`.
    scored: ClassVar[str] = "aggregate"

    #: Layers that each client keeps to itself, besides the `local_layers` of the simulation.
    local_layers: ClassVar[tuple[Any, ...]] = ()

    #: Attributes that the rules only compute with. Runs that differ in these share their programs.
    numeric_settings: ClassVar[tuple[str, ...]] = ()

    #: For a simulated clock: whether a client can communicate while it computes.
    overlaps_communication: ClassVar[bool] = False

    #: With a buffer: whether a client uses the cloud model of the moment at which it reports.
    reads_latest_cloud: ClassVar[bool] = False

    #: As given, or the default for a subclass that does not call `__init__`.
    unequal = "weight"

    def __init__(self, unequal: str = "weight") -> None:
        self.unequal = check_choice("unequal", unequal, ("weight", "rescale", "plain"))

    @property
    def by_size(self) -> bool:
        """Whether the server's means are weighted by n_i."""
        return self.unequal == "weight"

    @property
    def keeps_client_state(self) -> bool:
        """Whether clients keep anything from round to round."""
        starts = overrides(self, "initial_client_state", "client_state_from")
        return starts or bool(self.local_layers)

    @property
    def personalizes(self) -> bool:
        """Whether each client is scored with a model of its own."""
        return overrides(self, "personal_model") or bool(self.local_layers)

    def ratio(self, mean_size: Tensor, size: Tensor) -> Scalar:
        """r_i: m/n_i in the authors' form, otherwise 1."""
        scales = not self.by_size and self.unequal != "plain"
        return ops.divide_no_nan(mean_size, size) if scales else 1.0

    def check(self, setup: Setup) -> None:
        """Raises `InputError` for a set-up under which the rules do not hold."""

    def _prepare(self, model: Any) -> None:
        """Marks which of the Keras model's weights are to travel, before any is looked at."""

    def _suited_to(self, setup: Setup) -> "Algorithm":
        """Itself, or a copy if its defaults depend on the set-up: runs may share one object."""
        return self

    def check_cohort(self, size: int, population: int) -> None:
        """Raises `InputError` if they do not hold for so many reports in a round."""

    def mixing(self, clients: int) -> np.ndarray:
        """Override it to have no server: after `update_client`, clients average their states.

        Entry (t, k) is the weight of the peer k places on, in round t + 1; the rows repeat.
        """
        raise NotImplementedError

    def make_server_optimizer(self) -> Any:
        """A Keras optimizer that takes `aggregate_step` as its gradient, or None to subtract it."""
        return None

    def needs_mean_gradient(self, setup: Setup) -> bool:
        """Whether to fill `Training.mean_gradient`, which costs an addition in each step."""
        return False

    def initial_server_state(self, zeros: Weights) -> Tree:
        """The server's state before round 1. `zeros` has the shapes of the model's weights."""
        return ()

    def initial_client_state(self, zeros: Weights) -> Tree:
        """A client's state before its first round."""
        return ()

    def server_state_from(self, model: ClientModel) -> Tree:
        """In place of `initial_server_state`, for a state that starts from the first model."""
        return self.initial_server_state(model.weights.map(ops.zeros_like))

    def client_state_from(self, model: ClientModel) -> Tree:
        """In place of `initial_client_state`, for a state that starts from the first model."""
        return self.initial_client_state(model.weights.map(ops.zeros_like))

    def broadcast(self, server: Server) -> Tree:
        """What the clients receive besides the cloud model."""
        return ()

    def starting_weights(self, client: Client) -> Weights:
        """Where the local steps start."""
        return client.cloud

    def train(self, client: Client, local: LocalTrainer) -> Training:
        """All that a client does with its rows in a round. Its result goes to `update_client`."""
        return local.train(local.model)

    def gradient(self, client: Client, step: Step) -> Weights:
        """What the optimizer applies in a local step: the loss's gradient plus any `correction`."""
        gradient, correction = step.gradient(step.weights), self.correction(client, step.weights)
        if correction is None:
            return gradient
        return gradient + hooks.like("correction", correction, gradient)

    def correction(self, client: Client, weights: Weights) -> Weights | None:
        """What a local step at `weights` adds to the gradient, before clipping."""
        return None

    def update_client(self, client: Client, training: Training) -> tuple[Tree, Tree]:
        """The client's next state, and the message that it sends besides its model."""
        return client.state, ()

    def client_upload(self, client: Client, training: Training) -> Weights:
        """What the client sends. `Cohort.pseudo_gradient` is the mean of these."""
        return training.pseudo_gradient

    def read_report(self, report: Report) -> Tree:
        """What the server makes of each report before the mean. It is no traffic."""
        return report.message

    def aggregate_step(self, cohort: Cohort) -> Weights:
        """What the server subtracts from the cloud model to get the aggregate."""
        return cohort.pseudo_gradient

    def update_server(self, server: Server, cohort: Cohort) -> tuple[Weights, Tree]:
        """The next cloud model and the server's next state."""
        return cohort.aggregate, server.state

    def figures(self, server: Server) -> Mapping[str, Tensor]:
        """Numbers for the logs, from the server after its step."""
        return {}

    def personal_model(self, client: Client, local: LocalTrainer) -> ClientModel:
        """What scores the client. `local.model` is the scored one, with the client's layers."""
        return local.model


def gossips(algorithm: Algorithm) -> bool:
    return overrides(algorithm, "mixing")
