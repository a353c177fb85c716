"""The default pruner. It has a file of its own because Optuna is slow to import."""

import math

import optuna


class Hopeless(optuna.pruners.MedianPruner):
    """As the median's rule, but only for a run that also trails the best by this `share` of it.

    Settings near the best change places by the round, and the median alone drops them.
    """

    def __init__(
        self, share: float = 0.05, n_startup_trials: int = 2, n_warmup_steps: int = 50
    ) -> None:
        super().__init__(n_startup_trials, n_warmup_steps)
        self._share = share

    def prune(self, study: optuna.Study, trial: optuna.trial.FrozenTrial) -> bool:
        if not super().prune(study, trial):
            return False
        others = (one.intermediate_values for one in study.trials if one.number != trial.number)
        best = max(own.get(trial.last_step or 0, -math.inf) for own in others)
        return max(trial.intermediate_values.values()) < best - self._share * abs(best)
