"""A model's outputs for many examples: arrays, image files or texts."""

from collections.abc import Iterator
from typing import Any

import keras
import numpy as np

from tfgda.data.texts import Tokens

_BATCH_SIZE = 32


def in_batches(
    model: keras.Model, x: Any, rows: np.ndarray, batch_size: int = _BATCH_SIZE
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Some of these `rows` at a time, with their outputs. Texts go by length."""
    if isinstance(x, Tokens):
        rows = rows[np.argsort(x.lengths[rows], kind="stable")]
    for start in range(0, len(rows), batch_size):
        own = rows[start : start + batch_size]
        # A short batch is filled, since a new shape may be compiled anew.
        outputs = model.predict_on_batch(x[np.resize(own, batch_size)])
        yield own, np.asarray(outputs[: len(own)], "float32")


def outputs(model: keras.Model, x: Any, batch_size: int = _BATCH_SIZE) -> np.ndarray:
    rows, found = zip(*in_batches(model, x, np.arange(len(x)), batch_size), strict=True)
    return np.concatenate(found)[np.argsort(np.concatenate(rows))]


def in_pieces(
    model: keras.Model, x: Any, first: int = 0
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Of a fixed shuffle from its `first` row on, so that the first pieces are a fair sample."""
    order = np.random.default_rng(0).permutation(len(x))
    size = _BATCH_SIZE * (16 if isinstance(x, Tokens) else 2)
    for start in range(first, len(x), size):
        rows, found = zip(*in_batches(model, x, order[start : start + size]), strict=True)
        yield np.concatenate(rows), np.concatenate(found)
