"""Means over seeds, with their uncertainty."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike


def mean_and_margin(values: ArrayLike) -> tuple[Any, Any]:
    """The mean along the first axis, and half the width of its 95% interval by Student's t.

    The margin of a single value is NaN.

    >>> [round(float(v), 2) for v in mean_and_margin([1, 2, 3])]
    [2.0, 2.48]
    """
    from scipy.special import stdtrit  # slow to import

    array = np.asarray(values, float)
    mean, count = array.mean(axis=0), len(array)
    if count < 2:
        return mean, mean * np.nan
    return mean, stdtrit(count - 1, 0.975) * array.std(axis=0, ddof=1) / np.sqrt(count)
