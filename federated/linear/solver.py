"""Minimizes a penalized linear model's loss over all sites, by L-BFGS on their summed gradients.

A sum of losses is the same however the rows are spread, so the result is the pooled one. One run
solves several models side by side: one without each fold, and last one of all rows.
"""

import dataclasses
from typing import NamedTuple

import numpy as np
from scipy import optimize, sparse

from federated.linear.losses import Loss
from federated.sums import Sites, reports

# It only keeps the bias of a class without rows finite.
_BIAS_PENALTY = 0.01
_MOST_STEPS, _TOLERANCE = 300, 1e-7


@dataclasses.dataclass(frozen=True)
class Examples:
    """Those of a site, or of several that are simulated together."""

    x: np.ndarray
    targets: np.ndarray  # a column for each output
    weights: np.ndarray
    folds: np.ndarray  # from 0. A row of fold -1 is never held out
    groups: np.ndarray  # the same number for rows that are not independent
    offsets: np.ndarray | float = 0.0  # another model's outputs, which this one corrects
    own: sparse.csr_array | None = None  # the inputs of the weights that are one site's own


class Solution(NamedTuple):
    """The middle axis is of the models."""

    bias: np.ndarray  # a single row
    kernel: np.ndarray  # a row for each input, and then for each column of `Examples.own`


def outputs(held: Examples, solution: Solution) -> np.ndarray:
    """Of each row and model."""
    kernel, width = solution.kernel.reshape(len(solution.kernel), -1), held.x.shape[1]
    scores = held.x @ kernel[:width]
    if held.own is not None:
        scores += held.own @ kernel[width:]
    offsets = np.atleast_2d(held.offsets)[:, None]
    return scores.reshape(-1, *solution.kernel.shape[1:]) + solution.bias + offsets


@reports("the sums of a linear model's losses and gradients")
def _gradient(held: Examples, solution: Solution, loss: Loss) -> tuple[float, Solution]:
    losses, slopes = loss(outputs(held, solution), held.targets[:, None])
    counted = held.weights[:, None] * (held.folds[:, None] != np.arange(losses.shape[1]))
    slopes *= counted[..., None]
    shared = slopes.shape[2] > solution.kernel.shape[2]  # all outputs move together
    flat = (slopes.sum(axis=2) if shared else slopes).reshape(len(slopes), -1)
    kernel = held.x.T @ flat
    if held.own is not None:
        kernel = np.vstack([kernel, held.own.T @ flat])
    return np.vdot(losses, counted), Solution(slopes.sum(axis=0), kernel)


@reports("each input's sum of squares")
def _squares(held: Examples) -> np.ndarray:
    own = [] if held.own is None else [held.weights @ held.own.power(2)]
    return np.hstack([held.weights.sum(), held.weights @ np.square(held.x), *own])


def solve(
    sites: Sites[Examples], loss: Loss, penalties: np.ndarray, start: Solution
) -> tuple[Solution, int]:
    """A row of the kernel costs half its square times its penalty. Also counts the exchanges."""
    squares, cut = sites.sum(_squares), start.bias.size

    def spread(of_bias: float, of_rows: np.ndarray) -> np.ndarray:
        return np.hstack([np.full(cut, of_bias), np.repeat(of_rows, start.kernel[0].size)])

    penalty = spread(_BIAS_PENALTY, penalties)
    # In these units all weights have about the same curvature, which saves most of the steps.
    unit = (spread(squares[0], squares[1:]) / 4 + penalty) ** -0.5

    def shaped(flat: np.ndarray) -> Solution:
        bias, kernel = np.split(flat, [cut])
        return Solution(bias.reshape(start.bias.shape), kernel.reshape(start.kernel.shape))

    def objective(scaled: np.ndarray) -> tuple[float, np.ndarray]:
        flat = scaled * unit
        value, gradient = sites.sum(_gradient, shaped(flat), loss)
        shrinking = penalty * flat
        return value + shrinking @ flat / 2, (np.concatenate(gradient, None) + shrinking) * unit

    options = {"maxiter": _MOST_STEPS, "ftol": _TOLERANCE}
    first = np.concatenate(start, None) / unit
    found = optimize.minimize(objective, first, jac=True, method="L-BFGS-B", options=options)
    return shaped(found.x * unit), found.nfev + 1
