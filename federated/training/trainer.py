"""How the clients of a run train."""

import dataclasses
from typing import NamedTuple

import keras
from keras import ops

from federated.scheduling.ledger import Rates
from federated.training import batches, compatibility
from federated.training.local_layers import LocalLayers
from federated.training.model import StatelessModel
from federated.training.optimizer import PureOptimizer, without_loss_scale
from federated.training.private_steps import PrivateSteps
from federated.weights import Tensor
from tfgda import keras_internals
from tfgda.optimizers.groups import is_pretrained

# Keeps a whole step that division left a hair short from being rounded down.
_NUDGE = 1e-3


class Setup(NamedTuple):
    """What is known before the first round."""

    plain_sgd: bool  # the clients' optimizer is SGD without momentum
    equal_steps: bool  # all clients take as many local steps
    scheduled: bool = False  # the optimizer's rate follows a schedule
    global_clipnorm: float | None = None  # the optimizer's
    pretrained: bool = False  # the model has been trained before
    cross_entropy: bool = True  # every loss is one


def setup_of(model: keras.Model, *, equal_steps: bool) -> Setup:
    own = without_loss_scale(model.optimizer)
    plain = type(own) is keras.optimizers.SGD and not own.momentum
    scheduled = keras_internals.schedule_of(own) is not None
    names = [compatibility.loss_name(loss) for loss in compatibility.losses_of(model)]
    classifies = bool(names) and all("crossentropy" in name for name in names)
    return Setup(
        plain, equal_steps, scheduled, own.global_clipnorm, is_pretrained(model), classifies
    )


def position_of(rates: Rates, index: Tensor, steps: Tensor) -> Tensor:
    """However many `steps` a client takes, they span the round's stretch of a schedule."""
    return rates.first_step + ops.cast(index, "float32") * rates.steps / steps + _NUDGE


@dataclasses.dataclass(frozen=True)
class Trainer:
    model: StatelessModel
    layers: LocalLayers
    optimizer: PureOptimizer
    epochs: int
    local_steps: int | None  # in place of the epochs
    batch_size: int  # smaller than the run's if no client could fill that
    fill_last_batch: bool
    track_gradient: bool
    scores_rows: bool  # whether the algorithm may go through a client's rows, each once
    private: PrivateSteps | None = None  # under row privacy

    @property
    def pads(self) -> bool:
        """Whether all batches have the full size."""
        return (
            self.model.pads or bool(self.private) or (self.fill_last_batch and not self.scores_rows)
        )

    def short_rows(self, size: int) -> int:
        return 0 if self.pads else size % self.batch_size

    def short_batch(self, size: int) -> Tensor:
        """For a client of `size` examples: its `ClientConfig.short_batch`."""
        return batches.short_batch(self.short_rows(size))
