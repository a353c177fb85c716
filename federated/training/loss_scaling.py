"""Gradients in float16, where small ones vanish unless the loss is scaled up."""

from collections.abc import Callable

from keras import ops

from federated import runtime
from federated.trees import Tree
from federated.weights import Tensor, Weights


def gradient(
    function: Callable[[Weights], tuple[Tensor, Tree]],
    weights: Weights,
    scale: Tensor | None,
    like: Tree,
) -> tuple[Tree, Weights, Tensor | None]:
    """What `function` returns besides its loss, the loss's gradient, and the scale that served.

    On an overflow Keras halves the scale and skips the batch. A client starts from the full scale
    in each round and could skip all its steps, so here the batch is tried again, down to scale 1.

    Args:
        function: returns a loss, and a tree with the structure of `like`.
        weights: where to take the gradient.
        scale: the factor on the loss, or None for none.
        like: stands in for the tree until the first attempt.
    """
    if scale is None:
        (_, rest), result = runtime.value_and_grad(function, weights)
        return rest, result, None

    def attempt(last: tuple[Tree, Weights, Tensor, Tensor]) -> tuple[Tree, Weights, Tensor, Tensor]:
        factor = last[2] / 2

        def scaled(at: Weights) -> tuple[Tensor, Tree]:
            loss, rest = function(at)
            return loss * factor, rest

        (_, rest), result = runtime.value_and_grad(scaled, weights)
        result = result / factor
        overflowed = ops.logical_not(ops.isfinite(result.norm()))
        return rest, result, factor, ops.logical_and(overflowed, factor > 1)

    untried = like, weights, 2 * scale, ops.ones((), "bool")
    return runtime.loop(lambda last: last[3], attempt, untried)[:3]
