"""Checks of the size and the contents of data."""

import functools

import numpy as np
import psutil

from tfgda.errors import InputError


def check_numbers(array: np.ndarray, name: str) -> None:
    if array.dtype.kind not in "biuf":
        raise InputError(f"{name} holds {array.dtype} values. Encode them as numbers.")
    # The extremes show NaN too, without a copy of the array.
    if array.dtype.kind == "f" and array.size and not np.isfinite([array.min(), array.max()]).all():
        row = np.argmin(np.isfinite(array).reshape(len(array), -1).all(axis=1))
        raise InputError(f"{name} has NaN or infinity in row {row}. Fill it in or drop the row.")


@functools.cache
def most_bytes() -> int:
    # A third, because the clients' rows and the device's copy are each as large again.
    return psutil.virtual_memory().total // 3


def check_size(size: float, source: object) -> None:
    if size > most_bytes():
        raise InputError(
            f"{source} unpacks to {size / 1e9:.1f} GB or more, and the limit is "
            f"{most_bytes() / 1e9:.1f} GB, a third of this machine's memory. Use fewer rows or a "
            "smaller dtype."
        )
