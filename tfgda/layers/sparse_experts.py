"""Mixtures in which an example goes to a few experts, and only those compute on it."""

import math
from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from tfgda.errors import InputError, check_count, check_number
from tfgda.layers.experts import MixtureOfExperts, squared_variation

# The least noise, without which the estimate of the load would have no gradient.
_NOISE_FLOOR = 0.01


class _Routed(MixtureOfExperts):
    """It adds its loss even at a weight of 0, which keeps a federation from padding its batches."""

    def __init__(
        self,
        units: int,
        experts: int,
        capacity_factor: float | None,
        inference_capacity_factor: float | None,
        **kwargs: Any,
    ) -> None:
        super().__init__(units, experts, **kwargs)
        self.capacity_factor, self.inference_capacity_factor = (
            None if factor is None else check_number("A capacity factor", factor, positive=True)
            for factor in (capacity_factor, inference_capacity_factor)
        )

    def _route(self, rows: Any, real: Any, training: bool) -> tuple[Any, Any]:
        """Each row's weights, and its experts, the first choice first."""
        raise NotImplementedError

    def _spread(self, weights: Any, chosen: Any) -> Any:
        return ops.sum(ops.one_hot(chosen, self.experts, dtype="float32") * weights[..., None], 1)

    def gates(self, x: Any) -> Any:
        return self._spread(*self._route(*self._rows(x, None), training=False))

    def _mix(self, rows: Any, real: Any, training: bool) -> Any:
        weights, chosen = self._route(rows, real, training)
        factor = self.capacity_factor if training else self.inference_capacity_factor
        if factor is None:
            gates = ops.cast(self._spread(weights, chosen), rows.dtype)
            return ops.einsum("te,etu->tu", gates, self._run_experts(rows))
        count, k = ops.shape(rows)[0], chosen.shape[1]
        # In whole numbers, so that it is known in tracing wherever the batch's size is.
        capacity = -(-count * k * round(100 * factor) // (100 * self.experts))
        seats = self.experts * capacity
        # All first choices queue before any second.
        wanted = ops.reshape(ops.transpose(chosen), (-1,))
        queues = ops.one_hot(wanted, self.experts, dtype="int32") * ops.tile(
            ops.cast(real, "int32"), [k, 1]
        )
        place = ops.sum(ops.cumsum(queues, axis=0) * queues, axis=1) - 1
        # Padding, and those that find no room, all get one seat more, whose output is zero.
        seat = ops.where((place >= 0) & (place < capacity), wanted * capacity + place, seats)
        sitter = ops.scatter(
            seat[:, None], ops.tile(ops.arange(count, dtype="int32"), [k]), (seats + 1,)
        )
        batches = ops.reshape(
            ops.take(rows, sitter[:-1], axis=0), (self.experts, -1, rows.shape[-1])
        )
        outputs = ops.pad(
            ops.reshape(self._run_experts(batches), (-1, self.units)), [[0, 1], [0, 0]]
        )
        results = ops.reshape(ops.take(outputs, seat, axis=0), (k, -1, self.units))
        return ops.sum(ops.cast(ops.transpose(weights), results.dtype)[..., None] * results, axis=0)

    def get_config(self) -> dict[str, Any]:
        own = ("capacity_factor", "inference_capacity_factor")
        return super().get_config() | {name: getattr(self, name) for name in own}


@keras.saving.register_keras_serializable(package="tfgda")
class TopKMixtureOfExperts(_Routed):
    """Each row goes to the `k` experts with the highest noisy scores (Shazeer et al., 2017).

    Args:
        units: of the output.
        experts: how many.
        k: how many of them a row gets.
        capacity_factor: in training, an expert takes so many times its even share of a batch. A
            row beyond that gets zero from it. None drops nothing, and saves no work.
        inference_capacity_factor: the same otherwise. With None, no output depends on its batch.
        balance: the weight of the losses on uneven importance and load.
        **kwargs: those of `MixtureOfExperts`.
    """

    def __init__(
        self,
        units: int,
        experts: int = 8,
        *,
        k: int = 2,
        capacity_factor: float | None = 1.25,
        inference_capacity_factor: float | None = None,
        balance: float = 0.01,
        **kwargs: Any,
    ) -> None:
        factors = capacity_factor, inference_capacity_factor
        super().__init__(units, experts, *factors, balance=balance, **kwargs)
        self.k = check_count("k", k)
        if k >= experts:
            raise InputError(f"k={k} of {experts} experts is no choice. Use MixtureOfExperts.")
        self.seed_generator = keras.random.SeedGenerator()

    def build(self, input_shape: Sequence[Any]) -> None:
        super().build(input_shape)
        self.noise_kernel = self.add_weight(self.gate_kernel.shape, "zeros", name="noise_kernel")

    def _route(self, rows: Any, real: Any, training: bool) -> tuple[Any, Any]:
        clean = self._logits(rows)
        if not training:
            best, chosen = ops.top_k(clean, self.k)
            return ops.softmax(best), chosen
        spread = (
            ops.softplus(ops.cast(ops.matmul(rows, self.noise_kernel), "float32")) + _NOISE_FLOOR
        )
        noise = keras.random.normal(ops.shape(clean), dtype="float32", seed=self.seed_generator)
        noisy = clean + spread * noise
        best, chosen = ops.top_k(noisy, self.k + 1)
        weights, chosen = ops.softmax(best[:, :-1]), chosen[:, :-1]
        # The chance of being chosen, were this expert's noise alone drawn again.
        to_beat = ops.where(noisy > best[:, -1:], best[:, -1:], best[:, -2:-1])
        load = (1 + ops.erf((clean - to_beat) / (spread * math.sqrt(2)))) / 2
        totals = (ops.sum(real * each, axis=0) for each in (self._spread(weights, chosen), load))
        self.add_loss(self.balance * sum(map(squared_variation, totals)))
        return weights, chosen

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"k": self.k}


@keras.saving.register_keras_serializable(package="tfgda")
class SwitchMixtureOfExperts(_Routed):
    """Each row goes to its likeliest expert, weighted by that chance (Fedus et al., 2022).

    The arguments are those of `TopKMixtureOfExperts`. The loss is `balance` at an even load.
    """

    def __init__(
        self,
        units: int,
        experts: int = 8,
        *,
        capacity_factor: float | None = 1.25,
        inference_capacity_factor: float | None = None,
        balance: float = 0.01,
        **kwargs: Any,
    ) -> None:
        factors = capacity_factor, inference_capacity_factor
        super().__init__(units, experts, *factors, balance=balance, **kwargs)

    def _route(self, rows: Any, real: Any, training: bool) -> tuple[Any, Any]:
        chances = ops.softmax(self._logits(rows))
        chosen = ops.argmax(chances, axis=1)
        picked = ops.one_hot(chosen, self.experts, dtype="float32")
        if training:
            share = real / ops.maximum(ops.sum(real), 1)
            agreement = ops.sum(ops.sum(share * picked, axis=0) * ops.sum(share * chances, axis=0))
            self.add_loss(self.balance * self.experts * agreement)
        return ops.sum(picked * chances, axis=1, keepdims=True), chosen[:, None]
