"""Fits a table's encoding from the sums and counts that the sites report."""

from collections.abc import Collection, Sequence

import numpy as np
import pandas as pd

from federated.sums import Sites, Tally, at_site, reports
from tfgda.data.tables.columns import MOST_CATEGORIES, Column
from tfgda.data.tables.encoding import Fitted, TableEncoding
from tfgda.errors import InputError

#: Of a column that no site has told of. Its cells then set no input.
_UNKNOWN_SCALE = 1e30


@at_site
def _values(own: pd.DataFrame, names: Sequence[str]) -> np.ndarray:
    return own[list(names)].to_numpy(float)


@reports("each column's filled and empty cells, and their sum and sum of squares")
def _moments(values: np.ndarray, centre: np.ndarray | float) -> list[np.ndarray]:
    known = ~np.isnan(values)
    shifted = np.where(known, values - centre, 0)
    return [known.sum(axis=0), (~known).sum(axis=0), shifted.sum(axis=0), (shifted**2).sum(axis=0)]


@reports("each column's range, in whole standard deviations from the mean")
def _steps(values: np.ndarray, means: np.ndarray, scales: np.ndarray) -> Tally:
    steps = np.round((values - means) / scales, 6)
    ends = np.nan_to_num([np.floor(np.fmin.reduce(steps)), np.ceil(np.fmax.reduce(steps))])
    return Tally.of((np.arange(values.shape[1]) + 1j * ends).ravel())


def _numbers(columns: Sequence[Column], sites: Sites[pd.DataFrame]) -> list[Fitted]:
    values = sites.map(_values, [column.name for column in columns])
    counts, missing, sums, _ = values.sum(_moments, 0.0)
    means = sums / np.maximum(counts, 1)
    # In a second exchange, since squares of raw values lose their digits when the mean is large.
    scales = np.sqrt(values.sum(_moments, means)[3] / np.maximum(counts, 1))
    scales = np.where(scales > 1e-12 * np.abs(means), scales, 1.0)
    scales[counts == 0] = _UNKNOWN_SCALE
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


def without_rare(
    cells: pd.DataFrame, units: np.ndarray, fewest: int, withheld: Collection[str]
) -> pd.DataFrame:
    """A site's cells, without any category or column of numbers that under so many `units` have.

    A unit is a row, or a patient, whose name would otherwise pass for a common category. Nothing
    is left of the `withheld` columns.
    """
    kept, owners = {}, pd.Series(units, cells.index)
    for name, column in cells.items():
        values = column.cat.codes if column.dtype == "category" else column.notna()
        having = owners.groupby(values.to_numpy()).transform("nunique")
        kept[name] = column.where((having.to_numpy() >= fewest) & (name not in withheld))
    return pd.DataFrame(kept)


@reports("a column's categories, with their counts")
def _counts(own: pd.DataFrame, name: str) -> Tally:
    counts = own[name].cat.remove_unused_categories().value_counts()
    return Tally.of(counts.index.to_numpy(object), counts.to_numpy())


def _category(column: Column, sites: Sites[pd.DataFrame]) -> Fitted:
    keys, counts = sites.sum(_counts, column.name)
    common = np.argsort(-counts, kind="stable")[:MOST_CATEGORIES]
    return Fitted(**vars(column), categories=sorted(map(str, keys[common])))


def fit(columns: Sequence[Column], sites: Sites[pd.DataFrame]) -> TableEncoding:
    """The sites hold the parsed cells of their training rows."""
    numbers = [column for column in columns if column.kind != "category"]
    fitted = {one.name: one for one in _numbers(numbers, sites)} if numbers else {}
    found = [fitted.get(one.name) or _category(one, sites) for one in columns]
    if all(
        one.scale == _UNKNOWN_SCALE if one.name in fitted else not one.categories for one in found
    ):
        raise InputError(
            "No client has enough rows, or groups, to tell of any column. Lower --rarest_category, "
            "or under privacy raise --validation_share."
        )
    return TableEncoding(found)
