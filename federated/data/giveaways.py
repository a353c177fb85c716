"""Finds the columns that alone all but give the label, from the sites' counts by value."""

from collections.abc import Collection

import numpy as np
from sklearn.tree import DecisionTreeRegressor

from federated import sums
from federated.data.rows import Rows
from federated.sums import Sites, Tally

_LEAST_SHARE, _MOST_STEPS, _ROWS_PER_STEP, _MOST_CLASSES = 0.85, 16, 10, 100
_MOST_ROWS = 50_000


def _targets(y: np.ndarray) -> list[np.ndarray]:
    if y.dtype.names:
        return [y[name][:, None] for name in y.dtype.names]
    if y.dtype.kind == "f":
        return [y[:, None]]
    classes, codes = np.unique(y, return_inverse=True)
    return [np.eye(len(classes), dtype=bool)[codes]] if len(classes) <= _MOST_CLASSES else []


def _by_value(rows: np.ndarray, values: np.ndarray, targets: np.ndarray) -> tuple[Tally, float]:
    own = targets[rows].astype(float)
    # To 16 bits, which tells the days of a century apart.
    fraction, exponent = np.frexp(np.nan_to_num(values[rows], nan=-1e300))
    keys = np.ldexp(np.round(fraction * 2**16), exponent - 16)
    return Tally.of(keys, np.column_stack([np.ones(len(rows)), own])), np.square(own).sum()


def _explained(tally: Tally, squares: float, is_ordered: bool, of_classes: bool) -> float:
    """The adjusted R² of the best steps that are a function of the column."""
    count, totals = tally.sums[:, 0].sum(), tally.sums[:, 1:].sum(axis=0)
    spread = squares - totals @ totals / count
    if count < 2 * _ROWS_PER_STEP or spread <= 1e-12 * squares:
        return 0.0
    # The spread of classes is about the rows outside the commonest. Many steps would fit any few.
    steps = int(np.clip((spread if of_classes else count) // _ROWS_PER_STEP, 3, _MOST_STEPS))
    # A step of its own would fit any outlier.
    least = 1 if of_classes else _ROWS_PER_STEP
    if is_ordered and len(tally.keys) > steps:
        ranks, counts = np.arange(len(tally.keys))[:, None], tally.sums[:, 0]
        tree = DecisionTreeRegressor(
            max_leaf_nodes=steps, min_weight_fraction_leaf=(least - 0.5) / count, random_state=0
        )
        tree.fit(ranks, tally.sums[:, 1:] / counts[:, None], counts)
        tally = Tally.of(tree.apply(ranks), tally.sums)
    sizes = tally.sums[:, 0]
    tally = Tally.of(np.where(sizes < least, sizes.argmax(), np.arange(len(sizes))), tally.sums)
    left = squares - (np.square(tally.sums[:, 1:]).sum(axis=1) / tally.sums[:, 0]).sum()
    free = count - len(tally.keys)
    return 1 - left / spread * (count - 1) / free if free >= count / 2 else 0.0


def find(rows: Rows, training: Collection[np.ndarray]) -> dict[str, float]:
    """Their names, with the share of the label's variance that each explains."""
    every = 1 + sum(map(len, training)) // _MOST_ROWS
    sites, found = Sites(own[::every] for own in sums.blocks(training)), dict[str, float]()
    for targets in _targets(rows.y):
        for column in rows.columns:
            cells, is_ordered = rows.x[column.name], column.kind != "category"
            values = (cells if is_ordered else cells.cat.codes).to_numpy(float)
            tally, squares = sites.sum(_by_value, values, targets)
            share = _explained(tally, squares, is_ordered, targets.dtype == bool)
            if share >= max(_LEAST_SHARE, found.get(column.name, 0)):
                found[column.name] = share
    return found
