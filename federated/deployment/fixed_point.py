"""Arrays as whole numbers of 30 bits, several for each value, whose sums are the arrays' sums."""

from collections.abc import Sequence

import numpy as np

from tfgda.errors import InputError

BITS = 30
_SMALL = 4096


def _places(like: np.ndarray) -> np.ndarray:
    """Weights reach 8e9 in steps of 1.5e-8. Totals and counts, which are few, reach 6e29."""
    if like.size <= _SMALL or like.dtype == "float64":
        return 2.0 ** np.arange(70, -51, -BITS)
    return 2.0 ** np.array([4, -26] if like.dtype.kind == "f" else [0])


def size(like: Sequence[np.ndarray]) -> int:
    return sum(one.size * len(_places(one)) for one in like)


def encode(arrays: Sequence[np.ndarray]) -> np.ndarray:
    digits = [np.zeros(0)]
    for array in arrays:
        rest = array.astype("float64").ravel()
        for place in _places(array):
            digits.append(np.round(rest / place))
            rest -= digits[-1] * place
    if not (np.abs(whole := np.concatenate(digits)) <= 2 ** (BITS - 1)).all():
        raise InputError(
            "A value is too large for the secure sum. Rescale the data's largest columns."
        )
    return whole


def decode(sums: np.ndarray, like: Sequence[np.ndarray]) -> list[np.ndarray]:
    parts = np.split(sums, np.cumsum([size([one]) for one in like]))
    return [
        (_places(one) @ part.reshape(len(_places(one)), -1)).reshape(one.shape).astype(one.dtype)
        for one, part in zip(like, parts, strict=False)
    ]
