"""The linear probe: a head that is fitted to convergence on fixed features."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import threadpoolctl
from scipy import optimize

from tfgda.finetuning.targets import Targets

# Times half the kernel's square, beside the sum of the rows' losses. Strongest first.
_PENALTIES = 10.0 ** np.arange(4, -2.5, -0.5)
_FIRST_PENALTY, _MOST_ITERATIONS, _PATIENCE = 2, 300, 2
# With fewer validation rows, cross-validation on the training rows helps to choose the penalty.
_ENOUGH_HELD_OUT, _FOLDS = 250, 4
# Of the mean variance, added to each feature's, so that one that rarely fires is not blown up.
_VARIANCE_FLOOR = 1e-2
_LARGE_PRODUCT = 1e9  # multiply-adds

Rows = tuple[np.ndarray, np.ndarray]


class Probe(NamedTuple):
    """Its outputs are `(features - mean) / sqrt(variance) @ kernel + bias`."""

    mean: np.ndarray
    variance: np.ndarray
    kernel: np.ndarray
    bias: np.ndarray


_threads = functools.cache(threadpoolctl.ThreadpoolController)


def _solve(
    rows: Rows,
    spread: np.ndarray,
    targets: Targets,
    penalty: float,
    start: np.ndarray,
    is_late: Callable[[], bool],
) -> np.ndarray:
    """The last feature is 1, for the bias. The others are uncorrelated, with this `spread`."""
    (x, y), weights = rows, targets.weights(rows[1])[:, None]
    # Losses are means over a multilabel's outputs, and its penalty must not outweigh them.
    pulls = np.append(np.full(len(spread), penalty / len(y)), 0)[:, None]
    pulls /= targets.width if targets.task == "multilabel" else 1
    # About one over the root of the curvature, with which L-BFGS needs several times fewer steps.
    units = (0.2 / targets.width * np.append(spread, 1)[:, None] + pulls) ** -0.5

    def loss_and_gradient(flat: np.ndarray) -> tuple[float, np.ndarray]:
        head = units * flat.reshape(start.shape)
        losses, slopes = targets.losses_and_slopes(x @ head.astype(x.dtype), y)
        loss = np.mean(weights[:, 0] * losses, dtype=float) + np.sum(pulls * head * head) / 2
        return loss, (units * (x.T @ (weights * slopes) / len(y) + pulls * head)).ravel()

    def stop_if_late(intermediate_result: Any) -> None:
        if is_late():
            raise StopIteration

    # NumPy and SciPy each have their own threads, which slow each other unless products are large.
    with _threads().limit(limits=None if x.size * targets.width > _LARGE_PRODUCT else 1):
        found = optimize.minimize(
            loss_and_gradient,
            (start / units).ravel(),
            jac=True,
            method="L-BFGS-B",
            callback=stop_if_late,
            options={"maxiter": _MOST_ITERATIONS, "ftol": 1e-6, "gtol": 0, "maxcor": 6},
        )
    return units * found.x.reshape(start.shape)


def fit(train: Rows, validation: Rows, targets: Targets, is_late: Callable[[], bool]) -> Probe:
    """With the L2 penalty that does best on held-out rows, or the best so far once it `is_late`."""
    mean, variance = train[0].mean(axis=0), train[0].var(axis=0)
    variance += _VARIANCE_FLOOR * variance.mean() or 1
    standard = [(x - mean) / np.sqrt(variance) for x in (train[0], validation[0])]
    spread, axes = np.linalg.eigh((standard[0].T @ standard[0]).astype(float) / len(train[1]))
    x, held = (
        np.pad(one @ axes.astype(one.dtype), [(0, 0), (0, 1)], constant_values=1)
        for one in standard
    )
    y = train[1]
    splits = [((x, y), (held, validation[1]))]
    if len(held) < _ENOUGH_HELD_OUT and len(y) >= _FOLDS:
        by_class = np.argsort(y, kind="stable") if y.ndim == 1 else np.arange(len(y))
        for fold in (np.argsort(by_class) % _FOLDS == at for at in range(_FOLDS)):
            splits.append(((x[~fold], y[~fold]), (x[fold], y[fold])))
    heads = [np.zeros((x.shape[1], targets.width)) for _ in splits]
    labels = np.concatenate([own[1] for _, own in splits])
    tried: list[tuple[float, np.ndarray]] = []
    # A quantity may need the strongest penalties; logits gain nothing there but a factor.
    for penalty in _PENALTIES[0 if targets.task == "regression" else _FIRST_PENALTY :]:
        heads = [
            _solve(rows, spread.clip(0), targets, penalty, head, is_late)
            for (rows, _), head in zip(splits, heads, strict=True)
        ]
        outputs = [own[0] @ head for (_, own), head in zip(splits, heads, strict=True)]
        tried.append((targets.calibrated_losses(np.concatenate(outputs), labels).mean(), heads[0]))
        best = int(np.argmin([loss for loss, _ in tried]))
        if len(tried) - best > _PATIENCE or is_late():
            break
    head = tried[best][1]
    return Probe(mean, variance, axes @ head[:-1], head[-1])
