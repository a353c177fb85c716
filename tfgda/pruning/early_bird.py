"""Early-Bird tickets (You et al., 2020), of single weights and not of channels."""

from typing import Any

import keras
import numpy as np

from tfgda.errors import check_count, check_number
from tfgda.pruning import masks, ranking


class EarlyBird(keras.callbacks.Callback):
    """Stops training once the mask of the largest weights has settled, and prunes the model.

    Train it on from there. If training ends first, the model is pruned all the same.
    Put it after any callback that restores weights.

    Args:
        sparsity: the share to prune.
        tolerance: the share of the kept weights that may change from one epoch to the next.
        patience: for how many epochs in a row.

    Attributes:
        distances: that share, for each epoch after the first.
        settled_epoch: at which it stopped, from 0, or None.
    """

    def __init__(self, sparsity: float, tolerance: float = 0.1, patience: int = 5) -> None:
        super().__init__()
        self.sparsity, self.tolerance = sparsity, check_number("tolerance", tolerance, 1)
        self.patience = check_count("patience", patience)

    def on_train_begin(self, logs: Any = None) -> None:
        ranking.check_sparsity(self.model, self.sparsity)
        self.distances: list[float] = []
        self.settled_epoch: int | None = None
        self._last: np.ndarray | None = None

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        kept = np.concatenate([m.ravel() for m in ranking.by_magnitude(self.model, self.sparsity)])
        if self._last is not None:
            self.distances.append(float((kept & ~self._last).sum() / kept.sum()))
        self._last, recent = kept, self.distances[-self.patience :]
        if len(recent) == self.patience and max(recent) <= self.tolerance:
            self.settled_epoch, self.model.stop_training = epoch, True

    def on_train_end(self, logs: Any = None) -> None:
        masks.set_masks(self.model, ranking.by_magnitude(self.model, self.sparsity))
