"""AdaBest's β from what the server sees in a round. The rule is this project's."""

from keras import ops

from federated.algorithms.base import Cohort
from federated.weights import Tensor, Weights

# Both were chosen on other settings than those on which the rule was judged.
_HIGHEST, _REACH = 0.98, 0.03


def of(step: Weights, cohort: Cohort) -> Tensor:
    """`step` is θ̄^(t−1) − θ̄^t."""
    # Momentum multiplies the variance of a mean of m reports by about 1/(1 − β), so m pays for it.
    by_noise = cohort.clients / (cohort.clients + 1)
    # A run that starts to oscillate takes long steps, which must not be extrapolated far.
    reach = _REACH * ops.sqrt(cohort.clients) * cohort.aggregate.norm()
    return ops.minimum(ops.minimum(by_noise, _HIGHEST), ops.divide_no_nan(reach, step.norm()))
