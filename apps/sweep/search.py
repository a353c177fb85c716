"""The order in which points are tried: a grid, or what Optuna suggests."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

from .axes import Axis

Point = dict[str, str]
_DIGITS = 3


def grid(axes: Sequence[Axis]) -> list[Point]:
    """Every combination of the values, and of the ends of any ranges."""
    names = [axis.name for axis in axes]
    combinations = itertools.product(*(axis.values for axis in axes))
    return [dict(zip(names, values, strict=True)) for values in combinations]


def _suggest(trial: Any, axis: Axis) -> str:
    if not axis.is_range:
        return trial.suggest_categorical(axis.name, axis.values)
    low, high = map(float, axis.values)
    if axis.whole:
        return str(trial.suggest_int(axis.name, int(low), int(high), log=axis.log))
    value = trial.suggest_float(axis.name, low, high, log=axis.log)
    # Short enough to read in a folder's name, and fine enough for a narrow range.
    digits = _DIGITS + max(0, math.floor(math.log10(max(-low, high) / (high - low))))
    return repr(min(max(float(f"{value:.{digits}g}"), low), high))


def optimize(axes: Sequence[Axis], score: Callable[[Point], float], trials: int, seed: int) -> None:
    """Seeks the highest score. The same scores give the same points, so a replay resumes it."""
    import optuna  # slow to import

    optuna.logging.set_verbosity(optuna.logging.WARNING)
    sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=4 + len(axes))
    study = optuna.create_study(direction="maximize", sampler=sampler)
    for _ in range(trials):
        trial = study.ask()
        study.tell(trial, score({axis.name: _suggest(trial, axis) for axis in axes}))
