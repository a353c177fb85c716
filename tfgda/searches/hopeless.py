"""The default pruner. It has a file of its own because Optuna is slow to import."""

import math

import optuna


class Hopeless(optuna.pruners.MedianPruner):
    """As the median's rule, but only for a run that also trails the best by this `share` of it.

    Settings near the best change places by the round, and the median alone drops them. It also
    drops a low rate that starts slowly, so a run is credited with the rest at its own pace.
    """

    def __init__(
        self, share: float = 0.05, n_startup_trials: int = 2, n_warmup_steps: int = 50
    ) -> None:
        super().__init__(n_startup_trials, n_warmup_steps)
        self._share = share

    def prune(self, study: optuna.Study, trial: optuna.trial.FrozenTrial) -> bool:
        if not super().prune(study, trial):
            return False
        scores, now = trial.intermediate_values, trial.last_step or 0
        others = (one.intermediate_values for one in study.trials if one.number != trial.number)
        best = max(own.get(now, -math.inf) for own in others)
        # Steps are percents of the run. A score of -inf gives no pace.
        paces = ((scores[now] - score) / (now - at) for at, score in scores.items() if at < now)
        reach = (scores[now] + pace * (100 - now) for pace in paces if math.isfinite(pace))
        return max([*scores.values(), *reach]) < best - self._share * abs(best)
