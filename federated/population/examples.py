"""A set of examples on the host, checked and in the dtypes that training uses."""

import math
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import keras
import numpy as np

from federated import trees
from federated.population import tf_data
from federated.trees import Tree
from tfgda.data.checks import check_numbers
from tfgda.errors import InputError


class Examples(NamedTuple):
    """Each part is an array, or a dict or tuple of arrays, with an example in each row."""

    x: Tree
    y: Tree
    sample_weight: Tree = None


def count(examples: Examples) -> int:
    return len(trees.leaves(examples)[0])


def take(examples: Examples, rows: Any) -> Examples:
    return trees.map_leaves(lambda array: array[rows], examples)


def _array(value: Any, name: str) -> np.ndarray:
    array = np.asarray(value)
    if array.ndim == 0:
        raise InputError(f"{name} must be an array with a row for each example, got {value!r}.")
    if array.dtype.kind == "f":
        with np.errstate(over="ignore"):
            array = array.astype(keras.config.floatx(), copy=False)
    check_numbers(array, name)
    # JAX has no 64-bit integers, and would wrap large ones round.
    if array.dtype.kind in "iu" and not np.can_cast(array.dtype, "int32"):
        if array.size and not -(2**31) <= int(array.min()) <= int(array.max()) < 2**31:
            raise InputError(f"{name} has integers beyond 32 bits. Convert it to floats.")
        array = array.astype("int32")
    return array


def _arrays(value: Any, name: str) -> Tree:
    if isinstance(value, Mapping):
        return {key: _arrays(value[key], f"{name}[{key!r}]") for key in sorted(value)}
    # As in Keras, a list of arrays is several inputs, and a list of lists is one.
    if isinstance(value, list | tuple) and value and all(getattr(v, "ndim", 0) for v in value):
        return tuple(_array(part, f"{name}[{index}]") for index, part in enumerate(value))
    return _array(value, name)


def to_examples(data: Any, owner: str, model: Any = None) -> Examples:
    """Checks a user's `(x, y)`, `(x, y, sample_weight)` or dataset; errors name the `owner`."""
    if tf_data.is_dataset(data):
        data = tf_data.as_pair(tf_data.read(data, owner, model))
    if not isinstance(data, tuple | list) or len(data) not in (2, 3):
        raise InputError(
            f"The data of {owner} must be (x, y) or (x, y, sample_weight), "
            f"got a {type(data).__name__}. For named features, see federated.data."
        )
    x, y, weight = (*data, None)[:3]
    if weight is not None:
        weight = _arrays(weight, f"sample_weight of {owner}")
        weight = trees.map_leaves(lambda array: array.astype(keras.config.floatx()), weight)
    examples = Examples(_arrays(x, f"x of {owner}"), _arrays(y, f"y of {owner}"), weight)
    lengths = [len(array) for array in trees.leaves(examples)]
    if len(set(lengths)) > 1:
        raise InputError(
            f"The arrays of {owner} have {lengths} rows. Give each a row for every example."
        )
    return examples


def signature(own: Examples) -> tuple[Any, ...]:
    """Equal for examples that differ only in their rows."""
    arrays, structure = trees.flatten(own)
    return structure, *((array.shape[1:], array.dtype) for array in arrays)


def shapes(part: Tree) -> Tree:
    return trees.map_leaves(lambda array: list(array.shape[1:]), part)


def row_bytes(examples: Examples) -> int:
    return max(1, sum(a.itemsize * math.prod(a.shape[1:]) for a in trees.leaves(examples)))


def row_shapes(examples: Examples) -> str:
    return f"x {shapes(examples.x)} and y {shapes(examples.y)}"


def concatenate(parts: Iterable[Examples], like: Examples, rows: int) -> Examples:
    """The parts in the dtypes of `like`, then zeros up to `rows`. A missing weight is 1."""
    block = trees.map_leaves(lambda a: np.zeros((rows, *a.shape[1:]), a.dtype), like)
    start = 0
    for part in filter(count, parts):
        end = start + count(part)
        if like.sample_weight is not None and part.sample_weight is None:
            part = part._replace(sample_weight=trees.map_leaves(lambda _: 1, like.sample_weight))
        for target, source in zip(trees.leaves(block), trees.leaves(part), strict=True):
            target[start:end] = source
        start = end
    return block
