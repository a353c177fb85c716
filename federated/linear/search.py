"""Chooses a linear model by cross-validation: its penalty, and which weights are a site's own."""

import dataclasses
import time
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from federated.linear import solver
from federated.linear.losses import Loss
from federated.linear.model import Weights
from federated.linear.solver import Examples, Solution
from federated.sums import Sites, Tally, at_site, reports

#: On the summed loss, as scikit-learn's 1/C and alpha are.
PENALTIES = 10 ** np.arange(3, -3.1, -0.5)
_OF_OWN_BIASES, _OF_OWN_SLOPES = (100, 10, 1, 0.1, 0.01), (1000, 100, 10, 1, 0.1)
#: The best of several penalties often wins by one standard error through luck.
ERRORS_FOR_OWN = 2
_LEAST_GAIN = 1e-3
_MOST_OWN_SLOPES, _MOST_CELLS = 100_000, 10_000_000
OWN_BIAS, OWN_SLOPES = "bias", "bias and slopes"


class Fit(NamedTuple):
    solution: Solution
    penalties: np.ndarray
    losses: Sites[np.ndarray]  # of each row, by the model that did not see it; else NaN
    loss: float  # their weighted mean
    own: str | None = None  # what each site has of its own


@at_site
def _held_out_losses(held: Examples, solution: Solution, loss: Loss) -> np.ndarray:
    unseen = solver.outputs(held, solution)[np.arange(len(held.x)), held.folds]
    return np.where(held.folds < 0, np.nan, loss(unseen, held.targets)[0])


@reports("the sum of the held-out losses, and their number")
def _summed(held: Examples, losses: np.ndarray) -> tuple[float, float]:
    known = ~np.isnan(losses)
    return held.weights[known] @ losses[known], held.weights[known].sum()


@reports("the sum and the sum of squares of one model's gains over another")
def _gains(held: Examples, old: np.ndarray, new: np.ndarray) -> tuple[int, float, float]:
    known = ~np.isnan(old + new)
    gains = Tally.of(held.groups[known], (held.weights * (old - new))[known]).sums
    return len(gains), gains.sum(), gains @ gains


def is_better(sites: Sites[Examples], new: Sites[Any], old: Sites[Any], errors: float) -> bool:
    """Whether the `new` losses are lower by so many standard `errors` of the paired difference."""
    count, gain, squares = sites.sum(_gains, old, new)
    return (
        count > 1 and gain > errors * max(count * squares - gain**2, 0) ** 0.5 / (count - 1) ** 0.5
    )


@at_site
def _with_own(held: Examples, owners: np.ndarray, count: int, centres: Any) -> Examples:
    """A column for each site's bias, and with `centres` one for each of its slopes after those."""
    rows, width = len(owners), held.x.shape[1]
    values, columns = np.ones((rows, 1)), owners[:, None]
    if centres is not None:
        values = np.hstack([values, held.x - centres[owners]])
        columns = np.hstack([columns, count + width * columns + np.arange(width)])
    starts, shape = np.arange(rows + 1) * values.shape[1], (rows, count * values.shape[1])
    own = sparse.csr_array((values.ravel(), columns.ravel(), starts), shape)
    return dataclasses.replace(held, own=own)


@reports("the number of rows, and each input's sum")
def _input_sums(held: Examples, owners: np.ndarray) -> Tally:
    return Tally.of(owners, np.column_stack([np.ones(len(owners)), held.x]))


class Search:
    """Making one solves the shared model.

    Args:
        sites: their examples.
        loss: of a row.
        shape: the inputs, the kernel's outputs and the bias's. A kernel of one may serve several.
        folds: how many there are.

    Attributes:
        best: the choice so far.
        log: for each penalty that was tried: its exchanges, a site's bytes each way, the seconds
            and the held-out loss.
    """

    def __init__(
        self, sites: Sites[Examples], loss: Loss, shape: tuple[int, int, int], folds: int
    ) -> None:
        self.sites, self._loss, self._width = sites, loss, shape[0]
        self.log: list[tuple[int, int, float, float]] = []
        self._centres: Any = None
        self._count = 0
        start = Solution(
            np.zeros((1, folds + 1, shape[2])), np.zeros((shape[0], folds + 1, shape[1]))
        )
        # Two logits share the weight that one would have, and so would pay half as much.
        path = (np.full(shape[0], one * (2 if shape[1] == 2 else 1)) for one in PENALTIES)
        self.best = self._descend(sites, start, path)

    def _fit(self, sites: Sites[Examples], penalties: np.ndarray, start: Solution) -> Fit:
        began = time.perf_counter()
        kernel = np.pad(start.kernel, [(0, len(penalties) - len(start.kernel)), (0, 0), (0, 0)])
        found, exchanges = solver.solve(sites, self._loss, penalties, start._replace(kernel=kernel))
        losses = sites.map(_held_out_losses, found, self._loss)
        summed, weight = sites.sum(_summed, losses)
        mean = summed / weight if weight else np.nan
        rows = self._width + (len(penalties) - self._width) // max(self._count, 1)
        size = found.bias.nbytes + kernel[:rows].nbytes
        self.log.append((exchanges, exchanges * size, time.perf_counter() - began, mean))
        return Fit(found, penalties, losses, mean)

    def _descend(self, sites: Sites[Examples], start: Solution, path: Iterable[np.ndarray]) -> Fit:
        """From strong penalties to weak ones, each from the last solution, while that pays."""
        fits: list[Fit] = []
        for penalties in path:
            fits.append(self._fit(sites, penalties, fits[-1].solution if fits else start))
            losses = [one.loss for one in fits]
            # While a penalty is far too strong, a weaker one gains little, but more each time.
            stalled = len(fits) > 2 and losses[-1] > losses[-2] * (1 - _LEAST_GAIN)
            if stalled and losses[-2] - losses[-1] <= max(losses[-3] - losses[-2], 0):
                break
        return min(fits, key=lambda one: one.loss)

    def personalize(self, owners: Sites[np.ndarray], count: int) -> None:
        """Tries a bias for each of the `count` sites, and then slopes, as shifts from the shared.

        Each is taken only if it wins clearly. `owners` has each row's site, from 0.
        """
        self._count, last = count, self.best
        sums = self.sites.sum(_input_sums, owners).sums
        tried = [(OWN_BIAS, None, count, _OF_OWN_BIASES)]
        slopes, cells = count * self._width, sums[:, 0].sum() * self._width
        if slopes * last.solution.kernel.shape[2] <= _MOST_OWN_SLOPES and cells <= _MOST_CELLS:
            # Around a site's own means, its slopes do not compete with its bias.
            self._centres = sums[:, 1:] / sums[:, :1]
            tried.append((OWN_SLOPES, self._centres, slopes, _OF_OWN_SLOPES))
        for own, centres, added, penalties in tried:
            sites = self.sites.map(_with_own, owners, count, centres)
            path = [np.append(last.penalties, np.full(added, one)) for one in penalties]
            last = self._descend(sites, last.solution, path)._replace(own=own)
            if is_better(self.sites, last.losses, self.best.losses, ERRORS_FOR_OWN):
                self.best = last

    def weights(self, model: int) -> Weights:
        """Of the best fit's model without this fold; of all rows for -1."""
        bias, kernel = (one[:, model] for one in self.best.solution)
        kernel = np.broadcast_to(kernel, (len(kernel), bias.shape[1]))
        kernel, biases, slopes = np.split(kernel, [self._width, self._width + self._count])
        own_kernels = None
        if len(slopes):
            own_kernels = slopes.reshape(self._count, self._width, -1)
            biases = biases - np.einsum("sd,sdk->sk", self._centres, own_kernels)
        return Weights(kernel, bias[0], biases if len(biases) else None, own_kernels)
