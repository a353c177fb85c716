"""A client's local steps."""

import dataclasses
import math
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

from keras import ops

from federated.algorithms.base import Setup, Training
from federated.clients.conditions import Conditions
from federated.clients.ledger import Pace, Visit
from federated.clients.population import ClientData
from federated.training import batches, loss_scaling
from federated.training.model import ModelWeights, StatelessModel
from federated.training.optimizer import PureOptimizer, State, is_plain_sgd
from federated.weights import Tensor, Weights

# Keeps a whole step that division left a hair short from being rounded down.
_NUDGE = 1e-3


def setup_of(
    optimizer: Any,
    sizes: Collection[int],
    batch_size: int,
    local_steps: int | None = None,
    conditions: Conditions | None = None,
) -> Setup:
    steps = {local_steps or math.ceil(size / batch_size) for size in sizes if size}
    varies = bool(conditions and conditions._varies_work)
    return Setup(is_plain_sgd(optimizer), equal_steps=len(steps) == 1 and not varies)


def position_of(pace: Pace, index: Tensor, steps: Tensor) -> Tensor:
    """However many `steps` a client takes, they span the round's stretch of a schedule."""
    return pace.first_step + ops.cast(index, "float32") * pace.steps / steps + _NUDGE


class Trained(NamedTuple):
    training: Training
    statistics: Weights
    metrics: tuple[Tensor, ...]


class _Carry(NamedTuple):
    trainable: Weights
    statistics: Weights
    optimizer: State
    loss_scale: Tensor | None
    metrics: tuple[Tensor, ...]
    total_rate: Tensor
    total_gradient: Weights | None


@dataclasses.dataclass(frozen=True)
class Trainer:
    model: StatelessModel
    optimizer: PureOptimizer
    epochs: int
    nominal_batch_size: int
    batch_size: int  # smaller than the nominal one if no client could fill that
    fill_last_batch: bool
    track_gradient: bool
    local_steps: int | None = None  # in place of the epochs

    @property
    def pads(self) -> bool:
        """Whether all batches have the full size."""
        return self.model.pads or self.fill_last_batch

    def short_rows(self, size: int) -> int:
        return 0 if self.pads else size % self.batch_size

    def short_batch(self, size: int) -> Tensor:
        """For a client of `size` examples: the `short_batch` of its visit."""
        return batches.short_batch(self.short_rows(size))

    def train(
        self,
        start: ModelWeights,
        correction: Callable[[Weights], Weights | None],
        data: ClientData,
        visit: Visit,
        pace: Pace,
    ) -> Trained:
        key, short = visit.key, visit.short_batch
        per_epoch = batches.count(data, self.batch_size)
        if visit.orders:
            steps = visit.orders.steps
        elif self.local_steps is None:
            steps = self.epochs * per_epoch
        else:
            steps = self.local_steps * ops.minimum(per_epoch, 1)
        divisor = ops.cast(ops.maximum(steps, 1), "float32")

        def draw(index: Tensor) -> batches.Batch:
            return batches.shuffled(data, self.batch_size, index, key[0], fill=self.fill_last_batch)

        def step(carry: _Carry, batch: batches.Batch, index: Tensor) -> _Carry:
            (statistics, metrics), gradient, scale = loss_scaling.gradient(
                lambda trainable: self.model.run(
                    ModelWeights(trainable, carry.statistics, start.frozen),
                    carry.metrics,
                    batch,
                    batches.mix(key[1], index),
                ),
                carry.trainable,
                carry.loss_scale,
                like=(carry.statistics, carry.metrics),
            )
            position = position_of(pace, index, divisor)
            rates = self.optimizer.rates(pace.rate, position)
            shift = correction(carry.trainable)
            optimizer, trainable = self.optimizer.apply(
                carry.optimizer,
                carry.trainable,
                gradient if shift is None else gradient + shift,
                rates,
                position,
            )
            total = None if carry.total_gradient is None else carry.total_gradient + gradient
            return _Carry(
                trainable, statistics, optimizer, scale, metrics, carry.total_rate + rates[0], total
            )

        scale = self.optimizer.loss_scale
        first = _Carry(
            trainable=start.trainable,
            statistics=start.statistics,
            optimizer=self.optimizer.initial_state(start.trainable),
            loss_scale=ops.array(scale, "float32") if scale else None,
            metrics=self.model.empty_metrics(),
            total_rate=ops.zeros((), "float32"),
            total_gradient=start.trainable.map(ops.zeros_like) if self.track_gradient else None,
        )
        last = batches.fold(step, first, draw, per_epoch, steps, None if self.model.pads else short)
        mean_gradient = None if last.total_gradient is None else last.total_gradient / divisor
        training = Training(start.trainable - last.trainable, last.total_rate, mean_gradient)
        return Trained(training, last.statistics, last.metrics)
