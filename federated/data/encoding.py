"""Fits a table's encoding from the sums and counts that the sites report."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from federated.sums import Sites, Tally
from tfgda.data.tables.columns import MOST_CATEGORIES, Column
from tfgda.data.tables.encoding import Fitted, TableEncoding


def _moments(values: np.ndarray, centre: np.ndarray | float) -> list[np.ndarray]:
    known = ~np.isnan(values)
    shifted = np.where(known, values - centre, 0)
    return [known.sum(axis=0), (~known).sum(axis=0), shifted.sum(axis=0), (shifted**2).sum(axis=0)]


def _steps(values: np.ndarray, means: np.ndarray, scales: np.ndarray) -> Tally:
    """Counts by column and whole number of scales from the mean. No row's own value is in them."""
    steps = np.round((values - means) / scales, 6)
    ends = np.nan_to_num([np.floor(np.fmin.reduce(steps)), np.ceil(np.fmax.reduce(steps))])
    return Tally.of((np.arange(values.shape[1]) + 1j * ends).ravel())


def _numbers(columns: Sequence[Column], sites: Sites[pd.DataFrame]) -> list[Fitted]:
    values = sites.map(lambda own: own[[column.name for column in columns]].to_numpy(float))
    counts, missing, sums, _ = values.sum(_moments, 0.0)
    means = sums / np.maximum(counts, 1)
    # In a second exchange, since squares of raw values lose their digits when the mean is large.
    scales = np.sqrt(values.sum(_moments, means)[3] / np.maximum(counts, 1))
    scales = np.where(scales > 1e-12 * np.abs(means), scales, 1.0)
    steps = values.sum(_steps, means, scales).keys
    extents = np.split(steps.imag, np.flatnonzero(np.diff(steps.real)) + 1)
    return [
        Fitted(
            **vars(column),
            mean=float(means[at]),
            scale=float(scales[at]),
            categories=[""] * bool(missing[at]),
            extent=extents[at][[0, -1]].tolist(),
        )
        for at, column in enumerate(columns)
    ]


def _counts(own: pd.DataFrame, name: str) -> Tally:
    counts = own[name].value_counts()[lambda count: count > 0]
    return Tally.of(counts.index.to_numpy(object), counts.to_numpy())


def _category(column: Column, sites: Sites[pd.DataFrame]) -> Fitted:
    keys, counts = sites.sum(_counts, column.name)
    common = np.argsort(-counts, kind="stable")[:MOST_CATEGORIES]
    return Fitted(**vars(column), categories=sorted(keys[common]))


def fit(columns: Sequence[Column], sites: Sites[pd.DataFrame]) -> TableEncoding:
    """The sites hold the parsed cells of their training rows."""
    numbers = [column for column in columns if column.kind != "category"]
    fitted = {one.name: one for one in _numbers(numbers, sites)} if numbers else {}
    return TableEncoding([fitted.get(one.name) or _category(one, sites) for one in columns])
