"""The arithmetic of secure aggregation (Bonawitz et al., 2017), with none of its cryptography."""

import federated_language as fl
from keras import ops

from federated import trees
from federated.aggregators.base import Combined, Mean, Shares
from federated.runtime.builder import Builder, Placed
from federated.trees import Tree
from federated.uploads import Upload
from federated.weights import Tensor
from tfgda.errors import InputError, check_count, check_number

_WORD_BITS, _MOST_BITS = 31, 24


class SecureSum(Mean):
    """A mean through `federated_secure_sum` of whole numbers. It is simulated, and hides nothing.

    A client scales its update by its weight over the population's mean weight, clamps each value
    to ±`bound`, and rounds it toward zero, which lengthens no update. So unless a value is
    clamped, the mean of equal clients is off by less than `step` in each coordinate.

    Args:
        bits: of a value, up to 24. A cohort may have 2 ** (31 − bits) clients.
        bound: the largest magnitude that passes. The logs count `clamped_values`.
    """

    hides_uploads = True

    def __init__(self, bits: int = 20, bound: float = 4.0) -> None:
        self.bits = check_count("bits", bits, 2, _MOST_BITS)
        self.bound = check_number("bound", bound, positive=True)

    @property
    def _zero(self) -> int:
        """The whole number that stands for 0."""
        return 2 ** (self.bits - 1) - 1

    @property
    def step(self) -> float:
        """The spacing of the values that can be sent."""
        return self.bound / self._zero

    def check_cohort(self, size: int) -> None:
        if size > 2 ** (_WORD_BITS - self.bits):
            raise InputError(
                f"A secure sum of {size:,} values of {self.bits} bits would overflow. Give it "
                f"bits={_WORD_BITS - (size - 1).bit_length()}, or draw fewer clients."
            )

    def _total(self, build: Builder, value: Placed) -> Placed:
        member = value.type_signature.member

        def to_whole(tensor: Tensor) -> Tensor:
            steps = ops.clip(ops.cast(tensor, "float32") / self.step, -self._zero, self._zero)
            return ops.cast(steps, "int32") + self._zero

        def encode(own: Tree) -> tuple[Tree, Tensor]:
            return trees.map_leaves(to_whole, own), ops.ones((), "int32")

        def decode(total: tuple[Tree, Tensor]) -> Tree:
            offset = total[1] * self._zero
            return trees.map_leaves(lambda t: ops.cast(t - offset, "float32") * self.step, total[0])

        total = fl.federated_secure_sum(build.map(encode, value), 2 * self._zero)
        return build.map(decode, total, result=member)

    def _combine(self, build: Builder, upload: Placed, shares: Shares) -> Combined:
        def weigh(own: Upload, weight: Tensor, mean_weight: Tensor) -> tuple[Tree, Tensor, Tensor]:
            factor = weight / mean_weight
            scaled = trees.map_leaves(
                lambda t: t * ops.cast(factor, t.dtype), (own.pseudo_gradient, own.message)
            )
            beyond = (ops.cast(ops.abs(t) > self.bound, "float32") for t in trees.leaves(scaled))
            return scaled, factor, sum(map(ops.sum, beyond))

        def divide(total: Tree, factor: Tensor, statistics: Tree) -> Upload:
            step, message = trees.map_leaves(lambda t: t / ops.cast(factor, t.dtype), total)
            return Upload(step, statistics, message)

        scaled, factor, clamped = build.map(weigh, upload, shares.weight, shares.mean_weight)
        # A variance has no natural bound, so batch statistics travel in the clear.
        statistics = fl.federated_mean(upload.statistics, shares.size)
        mean = build.map(divide, self._total(build, scaled), fl.federated_sum(factor), statistics)
        return mean, {"clamped_values": fl.federated_sum(clamped)}
