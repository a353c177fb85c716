"""DP-FedAvg (McMahan et al., 2018), with the adaptive clipping of Andrew et al. (2021)."""

import math
from typing import Any, NamedTuple

import federated_language as fl
import keras
from keras import ops

from federated.aggregators.base import Mean, Upload
from federated.configured import Configured
from federated.privacy import accounting, keys
from federated.steps.builder import Builder
from federated.weights import Tensor, Weights
from tfgda.errors import InputError, check_count, check_number

#: Of a round's privacy cost, what adaptive clipping spends on its count.
COUNT_SHARE = 0.05
_CLIP_RATE = 0.2


class Noise(NamedTuple):
    """What the server, and no client, is told of a private round."""

    key: Any  # two int32s
    multiplier: Any
    expected_clients: Any


def _normal(size: int, key: Tensor, generator: Any) -> Tensor:
    # On TensorFlow, `keras.random` takes a tensor as its seed only through a generator's state.
    with keras.StatelessScope([(generator.state, ops.cast(key, generator.state.dtype))]):
        return keras.random.normal((size,), dtype="float32", seed=generator)


class Privacy(Configured):
    """Protects each client's data as a whole: Poisson cohorts, clipped updates, Gaussian noise.

    Args:
        epsilon: what the run may spend. The noise is the least that keeps to it.
        noise_multiplier: in place of `epsilon`: the deviation of the sum's noise over the clip.
        delta: of the (ε, δ) guarantee. It may be at most one over the number of clients.
        clip: the most that an update's norm may be; with `quantile`, its first value.
        quantile: lets the clip follow this quantile of the updates' norms, such as 0.5.
        rounds: over which `epsilon` is spread. By default those of the first `fit`.
        key: 16 or more secret bytes, from which noise and cohorts follow. By default each
            simulation draws its own. Two runs with one key have the same noise, which cancels.
    """

    def __init__(
        self,
        epsilon: float | None = None,
        noise_multiplier: float | None = None,
        delta: float = 1e-5,
        clip: float = 1.0,
        quantile: float | None = None,
        rounds: int | None = None,
        key: bytes | None = None,
    ) -> None:
        if (epsilon is None) == (noise_multiplier is None):
            raise InputError("Privacy needs either epsilon, such as 8, or a noise_multiplier.")
        if rounds is not None and epsilon is None:
            raise InputError("rounds has no effect without epsilon. Drop it.")
        self.epsilon, self.noise_multiplier, self.quantile = epsilon, noise_multiplier, quantile
        if epsilon is not None:
            self.epsilon = check_number("epsilon", epsilon, positive=True)
        else:
            self.noise_multiplier = check_number("noise_multiplier", noise_multiplier)
        self.delta = check_number("delta", delta, 1, positive=True)
        self.clip = check_number("clip", clip, positive=True)
        if quantile is not None:
            self.quantile = check_number("quantile", quantile, 1, positive=True)
        self.rounds = None if rounds is None else check_count("rounds", rounds)
        self._key = keys.check(key)
        self._generator = keras.random.SeedGenerator(0)
        accounting.library()

    def _check_one_run(self, runs: int) -> None:
        if self._key is not None and runs > 1:
            raise InputError(
                "Runs with one key have the same noise, which cancels in their difference. "
                "Leave out the key, and each draws its own."
            )

    def _aggregate(self, build: Builder, mean: Mean, placed: tuple[Any, ...]) -> tuple[Any, Any]:
        """The noised mean as an `Upload`, and the next clip.

        `placed` holds the clients' updates and ones, and the server's clip and `Noise`.
        """
        update, one, clip, noise = placed

        def bound(own: Weights, counts: Tensor, limit: Tensor) -> tuple[Weights, Tensor]:
            # ±1 and not 0 or 1, so that the count needs no number of clients.
            return own.clipped(limit) / limit, counts * ops.where(own.norm() <= limit, 1.0, -1.0)

        # In units of the clip, so that a secure sum's bound holds whatever that becomes.
        clipped, vote = build.map(bound, update, one, fl.federated_broadcast(clip))
        votes = () if self.quantile is None else (fl.federated_sum(vote),)
        return tuple(build.map(self._release, mean._total(build, clipped), clip, noise, *votes))

    def _release(
        self, total: Weights, clip: Tensor, noise: Noise, votes: Tensor = None
    ) -> tuple[Upload, Tensor]:
        draws = noise.multiplier * _normal(total.size + 1, noise.key, self._generator)
        next_clip = clip
        if self.quantile is not None:
            # Each sum over its own deviation has a sensitivity, and their squares add up to 1/z².
            within = (votes + draws[-1] / math.sqrt(COUNT_SHARE)) / noise.expected_clients / 2 + 0.5
            next_clip = clip * ops.exp(-_CLIP_RATE * (ops.clip(within, 0, 1) - self.quantile))
            draws = draws / math.sqrt(1 - COUNT_SHARE)
        # A fixed divisor, since the number of reports is a secret.
        mean = (total + total.unflatten(draws)) * (clip / noise.expected_clients)
        return Upload(mean, Weights([]), ()), next_clip
