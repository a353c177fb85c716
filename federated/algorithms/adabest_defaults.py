"""AdaBest's β and μ from what is seen in a round. The rules are this project's."""

from keras import ops

from federated.algorithms.base import Cohort, Training
from federated.weights import Tensor, Weights

THESIS_MU = 0.02
# All were chosen on validation data of other settings than those on which the rules are judged.
_HIGHEST, _REACH, _PULL = 0.98, 0.03, 0.1


def automatic_beta(step: Weights, cohort: Cohort, round_: Tensor) -> Tensor:
    """`step` is θ̄^(t−1) − θ̄^t."""
    # Momentum multiplies the variance of a mean of m reports by about 1/(1 − β), so m pays for it.
    by_noise = cohort.clients / (cohort.clients + 1)
    # Nesterov's schedule: a memory longer than the run so far overshoots.
    by_age = round_ / (round_ + 3)
    # A run that starts to oscillate takes long steps, which must not be extrapolated far.
    reach = _REACH * ops.sqrt(cohort.clients) * cohort.aggregate.norm()
    by_length = ops.divide_no_nan(reach, step.norm())
    return ops.minimum(ops.minimum(by_noise, by_age), ops.minimum(by_length, _HIGHEST))


def safe_beta(cohort: Cohort, plain_sgd: bool) -> Tensor:
    """The most that did not fall behind plain averaging. Two momenta in a row overshoot sooner."""
    reports, highest = (2, 1.0) if plain_sgd else (8, 0.5)
    return ops.clip(1 - reports / ops.maximum(cohort.clients, 1), 0, highest)


def safe_mu(training: Training, plain_sgd: bool) -> Tensor:
    """A correction moves a client by μKη times its last update, and only under plain SGD."""
    by_work = ops.divide_no_nan(_PULL, training.total_rate)
    return ops.minimum(by_work, THESIS_MU if plain_sgd else 0.0)
