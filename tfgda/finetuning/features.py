"""The pretrained features of a run's examples: computed once, and kept for a resumed run."""

import contextlib
import math
import time
import zipfile
from pathlib import Path

import keras
import numpy as np

from tfgda import files
from tfgda.checkpoints.cadence import Cadence
from tfgda.data import Split
from tfgda.finetuning.clock import Clock
from tfgda.transfer import passes

_SECONDS_BETWEEN_LINES = 15


class Features:
    """Of one split, for as many of its rows as there was time for."""

    def __init__(self, split: Split) -> None:
        self._split = split
        self._pieces: list[tuple[np.ndarray, np.ndarray]] = []
        #: What computing one example took, once it was compiled.
        self.seconds_each = 0.0

    def __len__(self) -> int:
        return sum(len(rows) for rows, _ in self._pieces)

    def _joined(self) -> tuple[np.ndarray, np.ndarray]:
        rows, values = map(np.concatenate, zip(*self._pieces, strict=True))
        return rows, values

    def labelled(self) -> tuple[np.ndarray, np.ndarray]:
        """The features and the labels, in the order of the rows."""
        rows, values = self._joined()
        return values[np.argsort(rows)], self._split.y[np.sort(rows)]

    def compute(self, extractor: keras.Model, path: Path, clock: Clock | None = None) -> None:
        """Those that neither it nor the file has."""
        # A file that is missing or damaged costs only time.
        with contextlib.suppress(OSError, ValueError, zipfile.BadZipFile), np.load(path) as kept:
            if len(kept["rows"]) > len(self):
                self._pieces = [(kept["rows"], kept["values"])]
                self.seconds_each = float(kept["seconds_each"])

        def save() -> None:
            rows, values = self._joined()
            with files.replacing(path) as partial, partial.open("wb") as file:
                np.savez(file, rows=rows, values=values, seconds_each=self.seconds_each)

        cadence, total = Cadence(None), len(self._split.y)
        began = said = lap = time.monotonic()
        first, quickest = len(self), math.inf
        for piece in passes.in_pieces(extractor, self._split.x, first):
            self._pieces.append(piece)
            now, done = time.monotonic(), len(self)
            quickest, lap = min(quickest, (now - lap) / len(piece[0])), now
            # The mean holds the compiling, and the quickest piece was lucky.
            self.seconds_each = min((now - began) / (done - first), 1.2 * quickest)
            is_late = clock is not None and clock.left < 0
            cadence.tick(done, save, force=is_late or done == total)
            if is_late:
                break
            if now - said > _SECONDS_BETWEEN_LINES:
                print(f"  features of {done:,} of {total:,} examples", flush=True)
                said = now
