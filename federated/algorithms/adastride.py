"""AdaStride, this project's default: AdaBest that finds its clients' rate, and evens out the
directions of its server's step. Its constants were chosen on five of the manual's eight tasks."""

import copy
import math
from typing import Literal, NamedTuple

from keras import ops

from federated.algorithms import adabest_defaults
from federated.algorithms.adabest import Memory
from federated.algorithms.base import (
    Algorithm,
    Client,
    Cohort,
    LocalTrainer,
    Server,
    Setup,
    Step,
    Training,
)
from federated.trees import Tree
from federated.weights import Scalar, Tensor, Weights
from tfgda.errors import InputError

_TINY = 1e-30
#: The rules grow bolder with the reports in a round, up to so many.
_FULL_COHORT = 10.0
#: A vote is a logarithm in this unit, so that it fits the range of a secure sum.
_VOTE = 16.0
_ITERATIONS, _BLOCK = 7, 128


class Control(NamedTuple):
    factor: Scalar  # on the optimizer's learning rate
    reports: Scalar  # in the last round, up to `_FULL_COHORT`
    rounds: Scalar  # since the votes began


class Walk(NamedTuple):
    factor: Scalar  # the one that the client uses
    length: Scalar  # Σ‖step‖, before any step is shortened
    squares: Scalar  # Σ‖step‖², likewise


def flattened(kernel: Tensor, gain: Scalar) -> Tensor:
    """With the same norm, and its weak singular values raised up to `gain` times over its strong.

    It is Newton and Schulz's iteration, in blocks of columns so that a weight's cost is bounded.
    """
    matrix = ops.reshape(ops.cast(kernel, "float32"), (-1, kernel.shape[-1]))
    is_wide = matrix.shape[0] < matrix.shape[1]
    matrix = ops.transpose(matrix) if is_wide else matrix
    rows, columns = matrix.shape
    count = math.ceil(columns / _BLOCK)
    width = math.ceil(columns / count)
    padded = ops.pad(matrix, ((0, 0), (0, count * width - columns)))
    blocks = ops.transpose(ops.reshape(padded, (rows, count, width)), (1, 0, 2))

    def norms(some: Tensor) -> Tensor:
        return ops.sqrt(ops.sum(some * some, axis=(1, 2), keepdims=True) + _TINY)

    # Each iteration multiplies a small singular value by 1.5, and takes none beyond 1.
    start = blocks * (gain / 1.5**_ITERATIONS / norms(blocks))
    gram, mixing = ops.matmul(ops.swapaxes(start, 1, 2), start), ops.eye(width)
    for _ in range(_ITERATIONS):
        once = 1.5 * ops.eye(width) - 0.5 * gram
        gram, mixing = ops.matmul(ops.matmul(once, gram), once), ops.matmul(mixing, once)
    flat = ops.matmul(start, mixing)
    flat = ops.transpose(flat * (norms(blocks) / norms(flat)), (1, 0, 2))
    matrix = ops.reshape(flat, (rows, -1))[:, :columns]
    matrix = ops.transpose(matrix) if is_wide else matrix
    return ops.cast(ops.reshape(matrix, kernel.shape), kernel.dtype)


class AdaStride(Algorithm):
    """The default, which needs no tuning. The running average of its aggregates is scored.

    Clients offset their drift and the server looks ahead, as in `AdaBest`. Each client also votes
    on the learning rate: up if its steps added up, and down if they cancelled. The server damps
    the few directions that dominate the mean update, and strengthens the others.

    >>> AdaStride()
    AdaStride(own_rate='auto', unequal='weight')

    Args:
        own_rate: whether it finds the clients' rate, in place of the optimizer's. That needs SGD
            without momentum or a schedule. "auto" does if the loss is a cross-entropy and the model
            is not pretrained.
        unequal: see `Algorithm`.
    """

    needs_same_model = extrapolates = True
    scored = "average"
    _setup = Setup(plain_sgd=True, equal_steps=False)
    # `benchmarks/algorithms/ablation.py` takes each of these away.
    _offset, _longest, _flattening, _lengthening, _most_beta = 0.3, 0.4, 1.5, 0.025, 1.0

    def __init__(self, own_rate: bool | Literal["auto"] = "auto", unequal: str = "weight") -> None:
        if not isinstance(own_rate, bool) and own_rate != "auto":
            raise InputError(f"own_rate must be auto, true or false, got {own_rate!r}.")
        self.own_rate = own_rate
        super().__init__(unequal)

    def _suited_to(self, setup: Setup) -> "AdaStride":
        if (known := setup._replace(equal_steps=False)) == self._setup:
            return self
        suited = copy.copy(self)
        suited._setup = known
        return suited

    @property
    def _votes(self) -> bool:
        # Its lengths suit logits. A quantity's unit can make them far too short, or too long.
        is_wanted = self._setup.cross_entropy if self.own_rate == "auto" else self.own_rate
        return bool(is_wanted) and self._setup.plain_sgd and not self._setup.scheduled

    def initial_server_state(self, zeros: Weights) -> Control:
        # Its own rate can wreck pretrained features. As if late in a run, no vote then counts.
        # That is kept in the state so that a run resumes alike on the model that it has trained.
        is_late = self.own_rate == "auto" and self._setup.pretrained
        return Control(factor=1.0, reports=4.0, rounds=1e6 * is_late)

    def initial_client_state(self, zeros: Weights) -> Memory:
        # A client's momentum would overshoot the offset, and so enlarge the next one.
        return Memory(h=zeros if self._setup.plain_sgd else Weights([]), last_round=0.0)

    def broadcast(self, server: Server) -> Tree:
        return server.state if self._votes else ()

    def train(self, client: Client, local: LocalTrainer) -> Training:
        start, control = local.model, client.broadcast
        if self._setup.plain_sgd:
            # AdaBest applies h_i in every step. Once, at the start, does as well in less time.
            start = start._replace(weights=client.cloud + self._offset * client.state.h)
        if not self._votes:
            return local.train(start)
        # A mean of few reports keeps each client's excursions, so those must be shorter.
        longest = self._longest * ops.sqrt(control.reports)
        longest *= ops.maximum(1.0, client.cloud.norm() / 40)

        def gradient(step: Step) -> Weights:
            g, (factor, total, squares) = step.gradient(step.weights), step.carry
            norm = ops.minimum(g.norm(), self._setup.global_clipnorm or math.inf)
            length = step.learning_rate * norm
            # The first step of all is 0.3 long, whatever the optimizer's rate. Without the floor,
            # a client that the model already fits would take a rate at which weight decay explodes.
            first = ops.divide_no_nan(0.3, step.learning_rate * ops.maximum(norm, 0.01))
            factor = ops.where(control.rounds + total == 0, first, factor)
            shortened = ops.minimum(factor, longest / (length + _TINY))
            step.learning_rate = step.learning_rate * shortened
            step.carry = Walk(factor, total + factor * length, squares + (factor * length) ** 2)
            return g

        zero = ops.zeros((), "float32")
        return local.train(start, gradient, carry=Walk(control.factor, zero, zero))

    def client_upload(self, client: Client, training: Training) -> Weights:
        return client.cloud - training.model.weights

    def update_client(self, client: Client, training: Training) -> tuple[Memory, Tree]:
        h_i, last_round = client.state
        if self._setup.plain_sgd:
            h_i = h_i / (client.round - last_round + 1) + self.client_upload(client, training)
        return Memory(h_i, client.round), self._vote(client, training) if self._votes else ()

    def _vote(self, client: Client, training: Training) -> tuple[Tensor, Tensor]:
        """The logarithm of the rate that it wants over the server's, weighted; and that weight."""
        control, walk, moved = client.broadcast, training.carry, training.pseudo_gradient
        # ‖Σ step‖² / Σ‖step‖² is 1 for a random walk, and less if the steps overshoot.
        target = 0.65 + 0.2 / control.reports
        # It is also 1 at any rate if one step dwarfs the others.
        target += (1 - target) * (walk.squares + _TINY) / (walk.length**2 + _TINY)
        agreement = (moved.dot(moved) + _TINY) / (target * walk.squares + _TINY)
        vote = ops.log(walk.factor / control.factor * ops.sqrt(agreement)) / _VOTE
        # A client that the model already fits would take any rate.
        weight = ops.minimum(walk.squares, 1.0)
        return weight * ops.clip(vote, -1, 1), weight

    def aggregate_step(self, cohort: Cohort) -> Weights:
        reports = ops.minimum(cohort.clients, _FULL_COHORT)
        step, gain = cohort.pseudo_gradient, self._flattening * reports
        if self._flattening:
            step = step.map(lambda t: flattened(t, gain) if len(t.shape) > 1 else t)
        return (1 + self._lengthening * reports) * step

    def update_server(self, server: Server, cohort: Cohort) -> tuple[Weights, Control]:
        step, reports = server.aggregate - cohort.aggregate, ops.maximum(cohort.clients, 1)
        # Momentum amplifies noise, and a report from a handful of examples is mostly that.
        worth = ops.maximum(reports * ops.minimum(1.0, cohort.mean_size / 16), 1.0)
        # Two momenta in a row overshoot sooner.
        most = ops.minimum(1 - 1 / worth, self._most_beta if self._setup.plain_sgd else 0.5)
        beta = ops.minimum(adabest_defaults.automatic_beta(step, cohort, server.round), most)
        factor, rounds = server.state.factor, server.state.rounds + 1
        if self._votes:
            # Later votes tell little: a network adapts until its steps cancel alike at any rate.
            trust = ops.minimum(1.0, 4 / rounds) ** 2 * reports / (reports + 1)
            vote = _VOTE * ops.clip(ops.divide_no_nan(*cohort.message), -1, 1)
            factor *= ops.exp(ops.where(rounds == 1, 1.0, trust) * vote)
        control = Control(factor, ops.minimum(reports, _FULL_COHORT), rounds)
        return cohort.aggregate - beta * step, control

    def figures(self, server: Server) -> dict[str, Tensor]:
        return {"rate_factor": server.state.factor} if self._votes else {}
