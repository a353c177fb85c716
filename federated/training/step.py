"""One local step, as `Algorithm.gradient` sees it."""

from collections.abc import Callable
from typing import NoReturn

from federated import hooks
from federated.training import batches, loss_scaling
from federated.training.batches import Batch
from federated.training.forward import Forward, RowFunction
from federated.training.frozen_part import Featured
from federated.trees import Tree
from federated.weights import Tensor, Weights
from tfgda.errors import InputError


def refuse_unnoised(deed: str) -> NoReturn:
    raise InputError(
        f"RowPrivacy cannot go with this algorithm: it {deed}. Use one that only corrects the "
        "gradient, such as AdaBest, SCAFFOLD or FedProx."
    )


class Step:
    """A client's step on one batch.

    All its passes see the same augmentation and dropout. Only the one at `weights`, with the
    compiled loss, updates batch statistics and metrics, and trains any local layers.

    Attributes:
        weights: w, from which the step is taken.
        index: of the step, from 0. An int32.
        key: a random int32, which follows from the run's seed, the round, the client and `index`.
        learning_rate: of this step. Assign to it to take the step at another.
        carry: what the last step left here, or what `LocalTrainer.train` was given. Assign to it.
    """

    def __init__(
        self,
        run: Callable[[Weights], Forward],
        weights: Weights,
        plain: Weights,
        loss_scale: Tensor | None,
        batch: Batch | None,
        index: Tensor,
        key: Tensor,
        learning_rate: Tensor,
        carry: Tree,
    ) -> None:
        self._run, self._loss_scale, self._plain = run, loss_scale, (weights, plain)
        self.weights, self.index, self.key = weights, index, key
        self.learning_rate, self.carry, self._batch = learning_rate, carry, batch

    @property
    def batch(self) -> Batch:
        """Its rows. `mask` is never None here."""
        if self._batch is None:
            refuse_unnoised("reads a batch, with no clip and no noise")
        batch = batches.with_mask(self._batch)
        return batch._replace(x=batch.x.x) if isinstance(batch.x, Featured) else batch

    def forward(self, weights: Weights) -> Forward:
        """The model's pass over the batch at any weights, in training mode."""
        return self._run(self._checked(weights))

    def _checked(self, weights: Weights) -> Weights:
        return hooks.like("step.gradient and step.forward", weights, self._plain[0], verb="get")

    def gradient(
        self,
        weights: Weights,
        *,
        penalty: RowFunction | None = None,
        loss: RowFunction | None = None,
    ) -> Weights:
        """Of the compiled loss on the batch, at any weights.

        Args:
            weights: where to take it.
            penalty: adds to the loss. It takes a `Forward`, and returns a value for each row.
                Those are averaged as Keras does it, with masks and sample weights.
            loss: such a function in place of the compiled loss. Regularizers stay.
        """
        if weights is self._plain[0] and not (penalty or loss):
            return self._plain[1]

        def objective(at: Weights) -> tuple[Tensor, Tree]:
            return self._run(at)._objective(loss, penalty), ()

        return loss_scaling.gradient(objective, self._checked(weights), self._loss_scale, ())[1]
