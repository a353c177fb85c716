"""The training batches of a run. Each follows from its number, however long the run is."""

import functools
from typing import Any

import numpy as np

from tfgda.data import Split, StratifiedBatches, held_out
from tfgda.data.texts import Tokens

# More would pad less, and let a long stretch of training go by between texts of one length.
_BATCHES_SORTED_TOGETHER = 32


class RemainingBatches(StratifiedBatches):
    """Those of these `steps`. Texts of like length share a batch."""

    def __init__(self, steps: range, split: Split, batch_size: int, **options: Any) -> None:
        super().__init__(split.x, held_out.strata(split.y), batch_size, steps=len(steps), **options)
        self.y, self._first = split.y, steps.start
        self._window = min(_BATCHES_SORTED_TOGETHER, len(split.y) // batch_size)
        self._sorted = functools.lru_cache(2)(self._by_length)

    def _rows_of(self, index: int) -> np.ndarray:
        if not isinstance(self.x, Tokens):
            return super()._rows_of(self._first + index)
        window, place = divmod(self._first + index, self._window)
        return self._sorted(window)[place]

    def _by_length(self, window: int) -> np.ndarray:
        numbers = range(window * self._window, (window + 1) * self._window)
        rows = np.concatenate(list(map(super()._rows_of, numbers)))
        batches = rows[np.argsort(self.x.lengths[rows], kind="stable")].reshape(self._window, -1)
        return np.random.default_rng([self._seed, window]).permutation(batches)

    def on_epoch_end(self) -> None:
        """Keras calls this before the first epoch too, which would shift all batches."""
