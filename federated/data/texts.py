"""Rows of text: with labels as they are, and without as windows for next-character prediction."""

import dataclasses
import itertools
from collections.abc import Iterator

import numpy as np

from federated.data.rows import Rows
from tfgda.errors import InputError

LENGTH = 80  # as in McMahan et al. (2017) and LEAF
_TWEET = 4  # among the fields of an example of LEAF's Sent140


def are_texts(x: object) -> bool:
    return isinstance(x, np.ndarray) and x.dtype.kind in "USO"


def _strings(x: np.ndarray) -> list[str]:
    if x.ndim == 2 and x.shape[1] in (1, _TWEET + 1, _TWEET + 2):
        x = x[:, min(_TWEET, x.shape[1] - 1)]
    if x.ndim != 1:
        raise InputError(f"Each example has texts of shape {x.shape[1:]}. Give one text for each.")
    return [one.decode(errors="replace") if isinstance(one, bytes) else str(one) for one in x]


def _unrolled(texts: list[str], following: np.ndarray) -> Iterator[str]:
    """LEAF's Shakespeare has an example for each character, with the 80 before it."""
    expected = None
    for text, last in zip(texts, following, strict=True):
        yield last if text == expected else f"\n{text}{last}"
        expected = text[1:] + last


def _windows(text: str) -> np.ndarray:
    """UTF-8 bytes, which need no vocabulary. Neighbours share one, and the last ends in zeros."""
    stream = np.frombuffer(text.replace("\0", "").encode(errors="replace"), "uint8")
    count = max(1, -(-(len(stream) - 1) // LENGTH))
    padded = np.pad(stream, (0, count * LENGTH + 1 - len(stream)))
    return np.lib.stride_tricks.sliding_window_view(padded, LENGTH + 1)[::LENGTH]


def prepared(rows: Rows) -> Rows:
    """With one string in each row, or if there is nothing else to predict, with windows."""
    texts, y = _strings(rows.x), rows.y
    is_rolled = y.dtype.kind == "U" and y.dtype.itemsize == 4 and set(map(len, texts)) == {LENGTH}
    if not (rows.is_language or is_rolled):
        return dataclasses.replace(rows, x=np.array(texts, object))
    # A stream for each client, split and group. A window has what the stream's first row has.
    keys = list(
        zip(
            *(one for one in (rows.clients, rows.split, rows.groups) if one is not None),
            strict=True,
        )
    )
    streams: dict[object, list[int]] = {}
    for row, key in enumerate(keys):
        streams.setdefault(key, []).append(row)
    windows = []
    for own in streams.values():
        parts = [texts[row] for row in own]
        joined = _unrolled(parts, y[own]) if is_rolled else (f"\n{part}" for part in parts)
        windows.append(_windows("".join(itertools.chain(joined, "\n"))))
    first = np.repeat([own[0] for own in streams.values()], list(map(len, windows)))
    clients, groups = (None if one is None else one[first] for one in (rows.clients, rows.groups))
    x = np.concatenate(windows)
    return Rows(x, np.zeros(len(x), int), rows.split[first], clients, groups, is_language=True)


def examples(windows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each character and the next. A 0 in the inputs marks what is not to be predicted."""
    following = windows[:, 1:].astype("int32")
    return np.where(following > 0, windows[:, :-1], 0).astype("int32"), following
