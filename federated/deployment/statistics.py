"""What the server must know of all sites' arrays before training, from their sums."""

from collections.abc import Sequence

import numpy as np

from federated import calibration
from federated.sums import Sites, reports

_PAIRS, _VALUES_AT_ONCE = 16, 2**22


@reports("the number of values, and each channel's or column's sum and sum of squares")
def _moments(x: np.ndarray, centre: np.ndarray | float) -> tuple[int, np.ndarray, np.ndarray]:
    separate = x.ndim > 3 or (x.ndim == 2 and x.dtype != np.uint8)  # as `models.standardization`
    values = x.reshape(-1, x.shape[-1] if separate else 1)
    pieces = (
        one - np.float64(centre)
        for one in np.array_split(values, 1 + values.size // _VALUES_AT_ONCE)
    )
    sums = np.sum([(one.sum(axis=0), np.square(one).sum(axis=0)) for one in pieces], axis=0)
    return len(values), sums[0], sums[1]


def stand_in(inputs: Sites[np.ndarray], shape: Sequence[int]) -> np.ndarray:
    """Made-up examples with the mean and the variance of the sites' own."""
    count, total, _ = inputs.sum(_moments, 0.0)
    deviation = np.sqrt(inputs.sum(_moments, total / count)[2] / count)
    signs = np.random.default_rng(0).choice([-1.0, 1.0], (_PAIRS, *shape))
    return total / count + deviation * np.concatenate([signs, -signs])


@reports("the sums of the backbone's features and of their squares, also by class")
def _feature_sums(own: Sequence[calibration.Report], like: Sequence[int]) -> list[np.ndarray]:
    width, classes = like
    sums = [np.zeros(shape) for shape in ((), width, width, (classes, 1), (classes, width))]
    for report in own:
        count, mean, variance, counts, means = (np.float64(one) for one in report)
        terms = count, count * mean, count * (variance + mean**2), counts, counts * means
        sums = [np.asarray(one + term) for one, term in zip(sums, terms, strict=True)]
    return sums


def features(
    sites: Sites[Sequence[calibration.Report]], width: int, classes: int
) -> calibration.Report:
    count, total, squares, counts, sums = sites.sum(_feature_sums, [width, classes])
    variance = np.maximum(squares / count - (total / count) ** 2, 0)
    values = count, total / count, variance, counts, sums / np.maximum(counts, 1)
    return calibration.Report(*(np.asarray(one, "float32") for one in values))
