"""DP-FedAvg (McMahan et al., 2018), with the adaptive clipping of Andrew et al. (2021)."""

import math
from typing import Any, NamedTuple

import keras
from keras import ops

from federated.privacy import accounting, keys
from federated.uploads import Output, Receiver, Sender, Stage, Upload
from federated.weights import Tensor, Weights
from tfgda.errors import InputError, check_count, check_number

#: Of a round's privacy cost, what adaptive clipping spends on its count.
COUNT_SHARE = 0.05
#: The key of a round's figure for the journal, which must not reach the logs.
SECRET = "secret"
_CLIP_RATE, _USUAL_CLIP, _USUAL_ROUNDS = 0.2, 1.0, 100


class Noise(NamedTuple):
    """What the server, and no client, is told of a private round."""

    key: Any  # two int32s
    multiplier: Any
    expected_clients: Any
    highest_clip: Any


def _normal(size: int, key: Tensor, generator: Any) -> Tensor:
    # On TensorFlow, `keras.random` takes a tensor as its seed only through a generator's state.
    with keras.StatelessScope([(generator.state, ops.cast(key, generator.state.dtype))]):
        return keras.random.normal((size,), dtype="float32", seed=generator)


class Privacy(Stage):
    """Protects each client's data as a whole: Poisson cohorts, clipped updates, Gaussian noise.

    Args:
        epsilon: what the run may spend. The noise is the least that keeps to it.
        noise_multiplier: in place of `epsilon`: the deviation of the sum's noise over the clip.
        delta: of the (ε, δ) guarantee. It may be at most one over the number of clients.
        clip: the most that an update's norm may be; with `quantile`, its first value. By default
            1, or less to keep to `weight_noise`.
        quantile: lets the clip follow this quantile of the updates' norms, such as 0.5.
        rounds: over which `epsilon` is spread. By default those of the first `fit`.
        key: 16 or more secret bytes, from which noise and cohorts follow. By default each
            simulation draws its own. Two runs with one key have the same noise, which cancels.
        weight_noise: the deviation that a run's noise may add up to in each weight. It holds down
            the default clip and one that follows a `quantile`. None sets no limit.
    """

    def __init__(
        self,
        epsilon: float | None = None,
        noise_multiplier: float | None = None,
        delta: float = 1e-5,
        clip: float | None = None,
        quantile: float | None = None,
        rounds: int | None = None,
        key: bytes | None = None,
        weight_noise: float | None = 0.1,
    ) -> None:
        if (epsilon is None) == (noise_multiplier is None):
            raise InputError("Privacy needs either epsilon, such as 8, or a noise_multiplier.")
        if rounds is not None and epsilon is None:
            raise InputError("rounds has no effect without epsilon. Drop it.")
        self.epsilon, self.noise_multiplier, self.quantile = epsilon, noise_multiplier, quantile
        if epsilon is not None:
            self.epsilon = accounting.check_epsilon(epsilon)
        else:
            self.noise_multiplier = check_number("noise_multiplier", noise_multiplier)
        self.delta = check_number("delta", delta, 1, positive=True)
        self.clip = None if clip is None else check_number("clip", clip, positive=True)
        if quantile is not None:
            self.quantile = check_number("quantile", quantile, 1, positive=True)
        self.rounds = None if rounds is None else check_count("rounds", rounds)
        self.weight_noise = weight_noise
        if weight_noise is not None:
            self.weight_noise = check_number("weight_noise", weight_noise, positive=True)
        self._key = keys.check(key)
        self._generator = keras.random.SeedGenerator(0)
        accounting.library()

    def _highest_clip(self, multiplier: float, cohort: int, planned: int | None, t: int) -> float:
        """Noise lengthens the updates, so a clip that followed them freely would feed on itself.

        The rounds' noises add up as a random walk. A run of open length slows its walk as it goes.
        """
        if not (multiplier and self.weight_noise) or (self.clip and self.quantile is None):
            return math.inf
        return self.weight_noise * cohort / multiplier / math.sqrt(planned or max(t, _USUAL_ROUNDS))

    def _check_one_run(self, runs: int) -> None:
        keys.check_one_run(self._key, runs)

    def initial_server_state(self, zeros: Weights) -> Tensor:
        return ops.array(self.clip or _USUAL_CLIP, "float32")

    def broadcast(self, receiver: Receiver) -> Tensor:
        return ops.minimum(receiver.state, receiver.noise.highest_clip)

    def apply(self, upload: Upload, sender: Sender) -> Output:
        # Rounding to fewer bits after the clip could lengthen the update again.
        own, clip = upload.pseudo_gradient.map(lambda t: ops.cast(t, "float32")), sender.broadcast
        # ±1 and not 0 or 1, so that the count needs no number of clients.
        votes = {} if self.quantile is None else {"votes": ops.where(own.norm() <= clip, 1.0, -1.0)}
        # In units of the clip, so that a secure sum's bound holds whatever that becomes.
        return Output(upload._replace(pseudo_gradient=own.clipped(clip) / clip), figures=votes)

    def finish(self, upload: Upload, receiver: Receiver) -> Output:
        """Takes the plain sum, and gives the noised mean."""
        total, noise, clip = upload.pseudo_gradient, receiver.noise, self.broadcast(receiver)
        draws = noise.multiplier * _normal(total.size + 1, noise.key, self._generator)
        next_clip, votes = clip, ops.cast(receiver.figures.get("votes", 0), "float32")
        if self.quantile is not None:
            # Each sum over its own deviation has a sensitivity, and their squares add up to 1/z².
            within = (votes + draws[-1] / math.sqrt(COUNT_SHARE)) / noise.expected_clients / 2 + 0.5
            next_clip = clip * ops.exp(-_CLIP_RATE * (ops.clip(within, 0, 1) - self.quantile))
            draws = draws / math.sqrt(1 - COUNT_SHARE)
        # A fixed divisor, since the number of reports is a secret.
        mean = (total + total.unflatten(draws)) * (clip / noise.expected_clients)
        # For the journal, which must tell whether this noise has been added to another sum.
        figures = {"clip": clip, SECRET: ops.sum(total.flatten() * draws[:-1]) + votes}
        return Output(upload._replace(pseudo_gradient=mean), next_clip, figures)
