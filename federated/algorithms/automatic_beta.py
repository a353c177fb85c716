"""AdaBest's β from what the server sees in a round. The rule is this project's."""

from keras import ops

from federated.algorithms.base import Cohort
from federated.weights import Tensor, Weights

# Both were chosen on other settings than those on which the rule was judged.
_HIGHEST, _REACH = 0.98, 0.03


def of(step: Weights, cohort: Cohort, round_: Tensor) -> Tensor:
    """`step` is θ̄^(t−1) − θ̄^t."""
    # Momentum multiplies the variance of a mean of m reports by about 1/(1 − β), so m pays for it.
    by_noise = cohort.clients / (cohort.clients + 1)
    # Nesterov's schedule: a memory longer than the run so far overshoots.
    by_age = round_ / (round_ + 3)
    # A run that starts to oscillate takes long steps, which must not be extrapolated far.
    reach = _REACH * ops.sqrt(cohort.clients) * cohort.aggregate.norm()
    by_length = ops.divide_no_nan(reach, step.norm())
    return ops.minimum(ops.minimum(by_noise, by_age), ops.minimum(by_length, _HIGHEST))
