"""A pruned model in a federation. All know its masks, so pruned weights need not travel."""

from collections.abc import Callable
from typing import Any

import federated_language as fl
import numpy as np
from keras import ops

from federated.round.messages import weights_in
from federated.runtime import type_trees
from federated.weights import Tensor, Weights
from tfgda.pruning.masks import mask_of


class Sparsity:
    """Of the shared trainable `variables`. For a dense model its methods change nothing."""

    def __init__(self, variables: Weights) -> None:
        self._masks = list(map(mask_of, variables.tensors))
        self._shapes = [tuple(variable.shape) for variable in variables.tensors]

    def _each(self, function: Callable[[Tensor, Any], Tensor], weights: Weights) -> Weights:
        pairs = zip(weights.tensors, self._masks, strict=True)
        return Weights(t if mask is None else function(t, mask) for t, mask in pairs)

    def zeroed(self, weights: Weights) -> Weights:
        return self._each(lambda tensor, mask: ops.where(mask, tensor, 0), weights)

    def packed(self, weights: Weights) -> Weights:
        """A pruned tensor becomes a vector of its kept values."""
        return self._each(lambda t, mask: ops.take(ops.reshape(t, (-1,)), _kept(mask)), weights)

    def unpacked(self, weights: Weights) -> Weights:
        def spread(vector: Tensor, mask: np.ndarray) -> Tensor:
            return ops.reshape(ops.scatter(_kept(mask)[:, None], vector, (mask.size,)), mask.shape)

        return self._each(spread, weights)

    def size_in_bytes(self, type_: fl.Type) -> int:
        """Without the pruned entries of any `Weights` in it that are shaped like the model's."""
        total = type_trees.size_in_bytes(type_)
        for weights in weights_in(type_trees.as_tree(type_)):
            if [tuple(t.shape) for t in weights.tensors] == self._shapes:
                pairs = zip(weights.tensors, self._masks, strict=True)
                total -= sum(int((~m).sum()) * t.dtype.itemsize for t, m in pairs if m is not None)
        return total


def _kept(mask: np.ndarray) -> np.ndarray:
    return np.flatnonzero(mask).astype("int32")
