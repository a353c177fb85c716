"""What an algorithm sees and what it decides. All weights here are the trainable ones."""

from typing import Any, ClassVar, NamedTuple

import numpy as np
from keras import ops

from federated.configured import Configured, overrides
from federated.trees import Tree
from federated.weights import Tensor, Weights
from tfgda.errors import check_choice


class Client(NamedTuple):
    """A client at the start of its work in a round. Numbers are float32 scalars."""

    round: Tensor  # t, from 1
    cloud: Weights  # θ^(t−1)
    broadcast: Tree  # what `Algorithm.broadcast` sent with it
    state: Tree  # what this client kept from its last round
    size: Tensor  # n_i
    mean_size: Tensor  # m, over the population
    running_mean_size: Tensor  # m̂, over the reports so far


class Training(NamedTuple):
    """The outcome of a client's local steps."""

    pseudo_gradient: Weights  # g_i: where the steps started, minus w
    total_rate: Tensor  # the sum of the steps' learning rates: K_i·η_t
    mean_gradient: Weights | None  # of the loss alone; see `Algorithm.needs_mean_gradient`


class Server(NamedTuple):
    """The server before its step."""

    round: Tensor  # t
    cloud: Weights  # θ^(t−1)
    aggregate: Weights  # θ̄^(t−1)
    state: Tree  # what `Algorithm.update_server` last returned


class Cohort(NamedTuple):
    """The means of what the round's clients reported, weighted as `Algorithm.by_size` says."""

    aggregate: Weights  # θ̄^t
    pseudo_gradient: Weights  # ḡ = θ^(t−1) − θ̄^t
    message: Tree  # of those that `Algorithm.update_client` returned
    total_rate: Tensor  # of `Training.total_rate`
    share: Tensor  # of the population, by the same weights: Σ p_i, or f
    clients: Tensor  # how many reported


class Setup(NamedTuple):
    """What is known before the first round."""

    plain_sgd: bool  # the clients' optimizer is SGD without momentum
    equal_steps: bool  # all clients take as many local steps


class Algorithm(Configured):
    """The base of all algorithms. On its own it averages; override what yours does otherwise.

    The methods are traced and compiled, so they compute with `Weights` and `keras.ops`, and
    keep nothing on `self`. States and messages are trees of tensors and `Weights`, whose
    structure stays the same from round to round.

    Args:
        unequal: how clients of different sizes count. "weight" weights their reports by size.
            "rescale" is the authors' form: a plain mean, with corrections scaled by m/n_i.
    """

    #: Whether the rules use N, m or `Cohort.share`. If so, no client may join during a run.
    needs_fixed_population: ClassVar[bool] = False

    #: Attributes that the rules only compute with. Runs that differ in these share their programs.
    numeric_settings: ClassVar[tuple[str, ...]] = ()

    #: For a simulated clock: whether a client can communicate while it computes.
    overlaps_communication: ClassVar[bool] = False

    #: With a buffer: whether a client uses the cloud model of the moment at which it reports.
    reads_latest_cloud: ClassVar[bool] = False

    #: As given, or the default for a subclass that does not call `__init__`.
    unequal = "weight"

    def __init__(self, unequal: str = "weight") -> None:
        self.unequal = check_choice("unequal", unequal, ("weight", "rescale"))

    @property
    def by_size(self) -> bool:
        """Whether the server's means are weighted by n_i."""
        return self.unequal == "weight"

    def ratio(self, mean_size: Tensor, size: Tensor) -> Tensor:
        """r_i: m/n_i in the authors' form, otherwise 1."""
        return 1.0 if self.by_size else ops.divide_no_nan(mean_size, size)

    def check(self, setup: Setup) -> None:
        """Raises `InputError` for a set-up under which the rules do not hold."""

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

    def broadcast(self, server: Server) -> Tree:
        """What the clients receive besides the cloud model."""
        return ()

    def starting_weights(self, client: Client) -> Weights:
        """Where the local steps start."""
        return client.cloud

    def correction(self, client: Client, weights: Weights) -> Weights | None:
        """What a local step at `weights` adds to the gradient, before clipping."""
        return None

    def update_client(self, client: Client, training: Training) -> tuple[Tree, Tree]:
        """The client's next state, and the message that it sends besides its model."""
        return client.state, ()

    def client_upload(self, client: Client, training: Training) -> Weights:
        """What the client sends. `Cohort.pseudo_gradient` is the mean of these."""
        return training.pseudo_gradient

    def aggregate_step(self, cohort: Cohort) -> Weights:
        """What the server subtracts from the cloud model to get the aggregate."""
        return cohort.pseudo_gradient

    def update_server(self, server: Server, cohort: Cohort) -> tuple[Weights, Tree]:
        """The next cloud model and the server's next state."""
        return cohort.aggregate, server.state


def gossips(algorithm: Algorithm) -> bool:
    return overrides(algorithm, "mixing")
