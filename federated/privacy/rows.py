"""DP-SGD (Abadi et al., 2016) at each client, for the privacy of each of its rows."""

from collections.abc import Hashable, Mapping
from typing import Any

from federated.configured import Configured
from federated.privacy import accounting, keys
from tfgda.errors import InputError, check_count, check_number


class RowPrivacy(Configured):
    """Protects each training row, or each patient, from the server and from all who get the model.

    In each local step a client draws a Poisson batch, clips each example's gradient, and adds
    Gaussian noise to their sum. It has its own noise, and its own account of ε.

    Args:
        epsilon: what each client may spend. Its noise is the least that keeps to it.
        delta: of the (ε, δ) guarantee. It may be at most one over a client's rows or groups.
        clip: the most that an example's gradient's norm may be. By default 1, or less where the
            run's noise would add up to over `weight_noise` in each weight.
        rounds: over which `epsilon` is spread. By default those of the first `fit`.
        groups: for each client, a value for each of its rows, such as the patient. All rows of
            one value are then protected together: a batch takes at most one of them.
        key: 16 or more secret bytes, from which noise and batches follow. By default each
            simulation draws its own.
        weight_noise: see `clip`. None sets no limit.
    """

    def __init__(
        self,
        epsilon: float,
        delta: float = 1e-5,
        clip: float | None = None,
        rounds: int | None = None,
        groups: Mapping[Hashable, Any] | None = None,
        key: bytes | None = None,
        weight_noise: float | None = 0.1,
    ) -> None:
        self.epsilon = accounting.check_epsilon(epsilon)
        self.delta = check_number("delta", delta, 1, positive=True)
        self.clip = None if clip is None else check_number("clip", clip, positive=True)
        self.rounds = None if rounds is None else check_count("rounds", rounds)
        self.weight_noise = weight_noise
        if weight_noise is not None:
            self.weight_noise = check_number("weight_noise", weight_noise, positive=True)
        if groups is not None and not isinstance(groups, Mapping):
            raise InputError("groups must be a dict with an array for each client.")
        self._groups, self._key = groups, keys.check(key)
        accounting.library()

    def _check_one_run(self, runs: int) -> None:
        keys.check_one_run(self._key, runs)
