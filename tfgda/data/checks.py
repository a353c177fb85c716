"""Checks of the contents of arrays."""

import numpy as np

from tfgda.errors import InputError


def check_numbers(array: np.ndarray, name: str) -> None:
    if array.dtype.kind not in "biuf":
        raise InputError(f"{name} holds {array.dtype} values. Encode them as numbers.")
    # The extremes show NaN too, without a copy of the array.
    if array.dtype.kind == "f" and array.size and not np.isfinite([array.min(), array.max()]).all():
        row = np.argmin(np.isfinite(array).reshape(len(array), -1).all(axis=1))
        raise InputError(f"{name} has NaN or infinity in row {row}. Fill it in or drop the row.")
