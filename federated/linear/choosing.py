"""Chooses between a linear model and a network, which is kept only if it is clearly better."""

import dataclasses
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import keras
import numpy as np
import threadpoolctl

from federated.linear.losses import Loss
from federated.linear.model import Weights
from federated.linear.search import ERRORS_FOR_OWN, Search, is_better
from federated.linear.solver import Examples
from federated.sums import Sites, at_site, reports

# A network's best round has an edge on the rows that chose it, and the linear model is also
# fitted to those rows in the end.
_ERRORS_TO_WIN = 1.5
MOST_FOLDS = 5


class Form(NamedTuple):
    """Of a linear model. It is solved for outputs less their `start`, over their `scale`."""

    loss: Loss
    shape: tuple[int, int, int]  # as for `Search`
    start: np.ndarray
    scale: float


class Choice(NamedTuple):
    """The final model is the sum of any network and any linear model."""

    has_network: bool
    final: Weights | None
    validated: Weights | None  # the same without the validation rows
    own: str | None  # what each site has of its own
    sites: Sequence[Hashable]  # in the order of their own weights
    log: list[tuple[int, int, float, float]]  # as `Search.log`

    def outputs(self, x: np.ndarray, site: Hashable, network: Any, *, final: bool) -> np.ndarray:
        weights = self.final if final else self.validated
        number = self.sites.index(site) if self.own and site in self.sites else None
        linear = 0 if weights is None else weights.outputs(x, number)
        # In the digits that the saved model has.
        return np.asarray(linear + network if self.has_network else linear, keras.config.floatx())


@reports("the number of rows in each fold, and of a network's outputs that are not finite")
def _census(held: Examples) -> tuple[np.ndarray, int]:
    counts = np.bincount(held.folds[held.folds >= 0], minlength=MOST_FOLDS)
    return counts, int(np.count_nonzero(~np.isfinite(held.offsets)))


@at_site
def _first_fold(held: Examples) -> Examples:
    return dataclasses.replace(held, folds=np.where(held.folds == 0, 0, -1))


@at_site
def _losses_of_offsets(held: Examples, loss: Loss) -> np.ndarray:
    return np.where(held.folds == 0, loss(np.asarray(held.offsets), held.targets)[0], np.nan)


def choose(
    form: Form,
    sites: Sites[Examples],
    ids: Sequence[Hashable],
    owners: Sites[np.ndarray] | None,
    with_network: Sites[Examples] | None,
) -> Choice:
    """By cross-validation, and for the network by fold 0.

    Args:
        form: of the model.
        sites: their examples.
        ids: their names.
        owners: each row's position among the `ids`, if sites may have weights of their own.
        with_network: the same examples with a network's outputs as offsets. It did not train on
            the rows of fold 0.
    """
    log: list[tuple[int, int, float, float]] = []

    def searched(held: Sites[Examples], folds: int) -> Search:
        # NumPy's threads and SciPy's would contend, and the products are small.
        with threadpoolctl.threadpool_limits(1):
            search = Search(held, form.loss, form.shape, folds)
            if owners is not None:
                search.personalize(owners, len(ids))
        log.extend(search.log)
        return search

    def choice(search: Search, has_network: bool) -> Choice:
        shift = 0.0 if has_network else form.start
        final, validated = (search.weights(at).scaled(form.scale, shift) for at in (-1, 0))
        return Choice(has_network, final, validated, search.best.own, list(ids), log)

    counts, unsound = (with_network or sites).sum(_census)
    linear = searched(sites, int(np.flatnonzero(counts).max()) + 1)
    if with_network is None or unsound:
        return choice(linear, False)
    best = Choice(True, None, None, None, list(ids), log)
    scored = with_network.map(_losses_of_offsets, form.loss)
    if owners is not None:
        corrected = searched(with_network.map(_first_fold), 1)
        if corrected.best.own and is_better(sites, corrected.best.losses, scored, ERRORS_FOR_OWN):
            best, scored = choice(corrected, True), corrected.best.losses
    wins = is_better(sites, scored, linear.best.losses, _ERRORS_TO_WIN)
    return best if wins else choice(linear, False)
