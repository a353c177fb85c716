"""Batches for `fit`, from arrays or from images that stay on disk."""

import functools
import math
from typing import Any

import keras
import numpy as np

from tfgda.errors import InputError, check_count


class Batches(keras.utils.PyDataset):
    """The rows in their order, for evaluation and prediction."""

    def __init__(self, x: Any, y: Any = None, batch_size: int = 64, **kwargs: Any) -> None:
        if isinstance(x, dict | tuple | list):
            raise InputError(f"x must be one array or one set of images, got a {type(x).__name__}.")
        # Threads decode the next batches while a step runs.
        ahead = {} if isinstance(x, np.ndarray) else {"workers": 2, "max_queue_size": 4}
        super().__init__(**(ahead | kwargs))
        self.x, self.y = x, None if y is None else np.asarray(y)
        self.batch_size = check_count("batch_size", batch_size)
        if not len(x) or (y is not None and len(x) != len(y)):
            labels = "" if y is None else f" and y {len(y)}"
            raise InputError(f"x has {len(x)} rows{labels}. Give a row for each example.")

    def __len__(self) -> int:
        return math.ceil(len(self.x) / self.batch_size)

    def _rows_of(self, index: int) -> np.ndarray:
        return np.arange(index * self.batch_size, min((index + 1) * self.batch_size, len(self.x)))

    def __getitem__(self, index: int) -> tuple[np.ndarray, ...]:
        if not 0 <= index < len(self):
            raise IndexError(index)
        rows = self._rows_of(index)
        return (self.x[rows],) if self.y is None else (self.x[rows], self.y[rows])


class StratifiedBatches(Batches):
    """Shuffled batches in which each class has its share of the data.

    >>> y = np.repeat([0, 1], [30, 10])
    >>> [int(labels.sum()) for _, labels in StratifiedBatches(np.zeros((40, 2)), y, batch_size=8)]
    [2, 2, 2, 2, 2]

    Args:
        x: an array, or the images of `load_images`.
        y: a class number or a one-hot row for each example.
        batch_size: the examples in a batch.
        balanced: gives every class the same share, by repeating the examples of small classes.
        steps: makes an epoch this many full batches. By default it is one pass over the data.
        seed: of the order.
    """

    def __init__(
        self,
        x: Any,
        y: Any,
        batch_size: int = 32,
        *,
        balanced: bool = False,
        steps: int | None = None,
        seed: int = 0,
        **kwargs: Any,
    ) -> None:
        super().__init__(x, y, batch_size, **kwargs)
        self._balanced, self._seed = balanced, check_count("seed", seed, 0)
        self._steps = None if steps is None else check_count("steps", steps)
        labels = np.asarray(y).reshape(len(x), -1)
        if labels.dtype.kind == "f" and (labels % 1).any():
            raise InputError("y holds fractions, and strata need classes. Use Keras's shuffling.")
        self._classes = np.unique(labels, axis=0, return_inverse=True)[1].ravel()
        self._sizes = np.bincount(self._classes)
        self._epoch = 0
        self._pass = functools.lru_cache(4)(self._order)

    def __len__(self) -> int:
        return self._steps or super().__len__()

    def _order(self, number: int) -> np.ndarray:
        """The rows of one pass. Each class's are evenly spaced, from a random offset."""
        rng, sizes = np.random.default_rng([self._seed, number]), self._sizes
        by_class = np.lexsort((rng.random(len(self._classes)), self._classes))
        shares = np.full_like(sizes, self._pass_length // len(sizes)) if self._balanced else sizes
        classes = np.repeat(np.arange(len(sizes)), shares)
        ranks = np.arange(len(classes)) - (np.cumsum(shares) - shares)[classes]
        rows = by_class[(np.cumsum(sizes) - sizes)[classes] + ranks % sizes[classes]]
        return rows[np.argsort((ranks + rng.random(len(sizes))[classes]) / shares[classes])]

    @property
    def _pass_length(self) -> int:
        classes = len(self._sizes) if self._balanced else 1
        return math.ceil(len(self.x) / classes) * classes

    def _rows_of(self, index: int) -> np.ndarray:
        if self._steps is None:
            return self._pass(self._epoch)[super()._rows_of(index)]
        start = (self._epoch * self._steps + index) * self.batch_size
        passes, places = np.divmod(start + np.arange(self.batch_size), self._pass_length)
        return np.concatenate([self._pass(int(p))[places[passes == p]] for p in np.unique(passes)])

    def on_epoch_end(self) -> None:
        self._epoch += 1
