"""Loops, gradients and maps over trees, for local computations on either backend."""

from collections.abc import Callable
from typing import TypeVar

from keras import ops

from federated import trees
from federated.runtime.backends import backend
from federated.trees import Tree
from federated.weights import Tensor, Weights

Carry = TypeVar("Carry")


def loop(
    condition: Callable[[Carry], Tensor], body: Callable[[Carry], Carry], start: Carry
) -> Carry:
    """Applies `body` while `condition` holds."""
    leaves, structure = trees.flatten(start)
    final = backend.while_loop(
        lambda *flat: condition(structure.unflatten(flat)),
        lambda *flat: trees.leaves(body(structure.unflatten(flat))),
        [ops.convert_to_tensor(leaf) for leaf in leaves],
    )
    return structure.unflatten(final)


def value_and_grad(
    function: Callable[[Weights], tuple[Tensor, Tree]], weights: Weights
) -> tuple[tuple[Tensor, Tree], Weights]:
    """What `function` returns, a loss and anything else, and the gradient of the loss."""
    structures = []

    def flat(*tensors: Tensor) -> list[Tensor]:
        leaves, structure = trees.flatten(function(Weights(tensors)))
        structures.append(structure)
        return leaves

    results, gradients = backend.gradient(flat, weights.tensors)
    return structures[-1].unflatten(results), Weights(gradients)


def vectorize(function: Callable[..., Tree]) -> Callable[..., Tree]:
    """Maps `function` over the first axis of all its arguments' tensors."""

    def run(*arguments: Tree) -> Tree:
        leaves, structure = trees.flatten(arguments)
        structures = []

        def flat(*tensors: Tensor) -> list[Tensor]:
            results, own = trees.flatten(function(*structure.unflatten(tensors)))
            structures.append(own)
            return results

        results = backend.vectorize(flat)(*leaves)
        return structures[-1].unflatten(results)

    return run
