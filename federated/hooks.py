"""Checks what the methods of a user's algorithm or stage do and return."""

import functools
import traceback
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import keras
from keras import ops

from federated import trees
from federated.configured import Configured
from federated.trees import Tree
from federated.weights import Weights
from tfgda import keras_internals
from tfgda.errors import InputError

_T = TypeVar("_T")


class _NoGenerator:
    """In a compiled round, Keras's global one would follow neither the seed nor the round."""

    def next(self, ordered: bool = True) -> None:
        raise InputError(
            "This method cannot draw from keras.random without a seed. Draw in a Stage's apply."
        )


def traced(function: Callable[..., _T]) -> Callable[..., _T]:
    """`function`, which calls hooks. An error within a user's gets a note on how they are run."""

    @functools.wraps(function)
    def call(*arguments: Any) -> _T:
        try:
            with keras_internals.with_global_generator(_NoGenerator()):
                return function(*arguments)
        except Exception as error:
            frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
            own = (
                f for f in frames if not f.f_globals.get("__name__", "").startswith("federated.")
            )
            names = [
                f.f_code.co_qualname for f in own if isinstance(f.f_locals.get("self"), Configured)
            ]
            if names and not isinstance(error, InputError):
                error.add_note(
                    f"{names[-1]} is traced, so its tensors have no values yet. In place of if, "
                    "max or a list's index, use ops.where, ops.maximum or Weights.where. Apply "
                    "other functions to Weights with map."
                )
            raise

    return call


def _form(leaf: Any) -> tuple[Any, ...]:
    """Its dtype and sizes, or the name of its class if it is no number."""
    leaf = ops.convert_to_tensor(leaf) if isinstance(leaf, int | float) else leaf
    if not hasattr(leaf, "shape"):
        return (type(leaf).__name__,)
    return keras.backend.standardize_dtype(leaf.dtype), *leaf.shape


def describe(tree: Tree) -> str:
    """Such as "Weights(float32[4,5], float32[5])"."""
    if isinstance(tree, Mapping):
        return f"{{{', '.join(f'{name}: {describe(own)}' for name, own in tree.items())}}}"
    if isinstance(tree, Weights | tuple | list):
        children = tree.tensors if isinstance(tree, Weights) else tree
        return f"{type(tree).__name__}({', '.join(map(describe, children))})"
    kind, *sizes = _form(tree)
    return "None" if tree is None else kind + f"[{','.join(map(str, sizes))}]" * bool(sizes)


def _fits(got: Any, expected: Any) -> bool:
    own, other = _form(got), _form(expected)
    # TensorFlow may not know a size while it traces.
    return len(own) == len(other) and all(a in (b, None) for a, b in zip(own, other, strict=True))


def like(
    hook: str, got: Any, expected: _T, what: str = "weights like the model's", verb: str = "return"
) -> _T:
    """Returns `got`, if it has the structure, shapes and dtypes of `expected`."""
    (leaves, structure), (others, wanted) = trees.flatten(got), trees.flatten(expected)
    if structure != wanted or not all(map(_fits, leaves, others)):
        raise InputError(f"{hook} must {verb} {what}, {describe(expected)}; got {describe(got)}.")
    return got


def same_state(hook: str, got: Any, old: _T) -> _T:
    return like(hook, got, old, "a state like the initial one")


def pair(hook: str, got: Any, first: Tree, what: str) -> tuple[Any, Any]:
    """`what` names both values, of which the first should be like `first`."""
    if not isinstance(got, tuple | list) or len(got) != 2:
        raise InputError(
            f"{hook} must return a pair of {what}, ({describe(first)}, ...); got {describe(got)}."
        )
    return got[0], got[1]
