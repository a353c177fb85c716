"""Reads `tf.data.Dataset`s and TFF's `ClientData` into arrays, without importing either library."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from federated import trees
from federated.trees import Tree
from tfgda.data.checks import check_size
from tfgda.errors import InputError

_INFINITE = -1  # tf.data.INFINITE_CARDINALITY


def is_dataset(data: Any) -> bool:
    return hasattr(data, "element_spec") and hasattr(data, "as_numpy_iterator")


def is_client_data(data: Any) -> bool:
    return hasattr(data, "client_ids") and hasattr(data, "create_tf_dataset_for_client")


def _is_batched(dataset: Any, if_unclear: bool) -> bool:
    shapes = [spec.shape for spec in trees.leaves(dataset.element_spec)]
    if any(shape.rank == 0 for shape in shapes):
        return False
    leading = {shape[0] for shape in shapes if shape.rank}
    vectors = all(shape.rank == 1 for shape in shapes)  # such as tokens, and the next tokens
    return leading <= {None} or (len(leading) == 1 and if_unclear and not vectors)


def read(dataset: Any, owner: str, *, batched: bool = True) -> Tree:
    """The elements of one pass, as arrays with a row for each example.

    `batched` settles the case in which all parts of an element have the same fixed length.
    """
    if dataset.cardinality() == _INFINITE:
        raise InputError(f"The dataset of {owner} never ends. Drop its .repeat().")
    batched = _is_batched(dataset, batched)
    specs, structure = trees.flatten(dataset.element_spec)
    if any(type(spec).__name__ != "TensorSpec" for spec in specs):
        raise InputError(f"The dataset of {owner} has ragged or sparse parts. Make them dense.")
    batches, size = [], 0
    for element in dataset.as_numpy_iterator():
        batches.append([np.asarray(a if batched else [a]) for a in trees.leaves(element)])
        size += sum(array.nbytes for array in batches[-1])
        check_size(size, f"The dataset of {owner}")
    if not batches:
        return structure.unflatten(np.zeros(0, "int32") for _ in specs)
    try:
        return structure.unflatten(map(np.concatenate, zip(*batches, strict=True)))
    except ValueError as error:
        raise InputError(
            f"The examples of {owner} differ in shape. Pad them all to one length."
        ) from error


def as_pair(arrays: Tree) -> Tree:
    """TFF names the parts of an element x and y, where Keras has a tuple."""
    named = isinstance(arrays, Mapping) and arrays.keys() == {"x", "y"}
    return (arrays["x"], arrays["y"]) if named else arrays


def read_clients(client_data: Any) -> dict[Any, Tree]:
    """TFF's datasets hold single examples until they are preprocessed."""
    return {
        id_: read(client_data.create_tf_dataset_for_client(id_), f"client {id_!r}", batched=False)
        for id_ in client_data.client_ids
    }
