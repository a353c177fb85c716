"""A guess at the thesis's decay of β, for which it gives no rule.

A preset names it as a user would name an algorithm of their own, and so do its stored runs.
"""

import numbers
from typing import Any, NamedTuple

from keras import ops

import federated
from tfgda import InputError

# A mean of ‖h‖ that falls by less than this share, from one window to the next, is a plateau. It
# is taken over the learning rate, whose decay alone would keep ‖h‖ falling.
_FALL = 0.05


class Watch(NamedTuple):
    h: federated.Weights
    beta: Any
    total: Any  # of ‖h‖ over the rate, in this window of rounds
    earlier: Any  # the same for the last window


class DecayingAdaBest(federated.AdaBest):
    """Multiplies β by `factor` after each `window` of rounds in which ‖h‖ was on a plateau."""

    def __init__(
        self, beta: float = 0.96, factor: float = 0.9, window: int = 100, unequal: str = "weight"
    ) -> None:
        is_count = isinstance(window, numbers.Integral) and not isinstance(window, bool)
        if beta in (None, "auto") or not (0 <= factor <= 1 and is_count and window >= 1):
            raise InputError("beta and factor must be from 0 to 1, and window a count of rounds.")
        super().__init__(beta=beta, unequal=unequal)
        self.factor, self.window = float(factor), int(window)

    def initial_server_state(self, zeros: federated.Weights) -> Any:
        return Watch(zeros, self.beta, 0.0, 0.0)

    def update_server(
        self, server: federated.Server, cohort: federated.Cohort
    ) -> tuple[federated.Weights, Any]:
        _, beta, total, earlier = server.state
        h = beta * (server.aggregate - cohort.aggregate)
        total += ops.divide_no_nan(h.norm(), cohort.total_rate)
        ends = ops.equal(server.round % self.window, 0)
        flat = ends & (earlier > 0) & (total > (1 - _FALL) * earlier)
        beta = ops.where(flat, self.factor * beta, beta)
        watch = Watch(h, beta, ops.where(ends, 0.0, total), ops.where(ends, total, earlier))
        return cohort.aggregate - h, watch
