"""Reads `tf.data.Dataset`s and TFF's `ClientData` into arrays, without importing either library."""

from collections.abc import Mapping
from typing import Any

import keras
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


def _input_shapes(model: Any) -> list[Any]:
    """With the batch's axis. None are known of a model that is not built."""
    if inputs := getattr(model, "inputs", None):
        return [tensor.shape for tensor in inputs]
    config = model.get_build_config() if isinstance(model, keras.Model) else None
    shapes: list[Any] = []
    keras.tree.map_shape_structure(shapes.append, (config or {}).get("input_shape") or {})
    # A subclassed model has only the shapes of its first call, and may take any length.
    return [(*[None] * (len(shape) - 1), shape[-1]) for shape in shapes if shape]


def _fit(x: list[np.ndarray], shapes: list[Any]) -> bool:
    """In any order, since named inputs have none."""
    return all(
        any(
            array.ndim == len(shape)
            and all(size in (own, None) for own, size in zip(array.shape, shape, strict=True))
            for shape in shapes
        )
        for array in x
    )


def _is_batched(dataset: Any, first: Any, model: Any, if_unclear: bool) -> bool:
    """The model's inputs settle it, if the `first` element fits them in just one way."""
    pair, rows = as_pair(first), [shape[1:] for shape in _input_shapes(model)]
    x = list(map(np.asarray, trees.leaves(pair[0] if isinstance(pair, tuple) else pair)))
    if (as_batch := _fit(x, [(None, *shape) for shape in rows])) != _fit(x, rows):
        return as_batch
    shapes = [spec.shape for spec in trees.leaves(dataset.element_spec)]
    if any(shape.rank == 0 for shape in shapes):
        return False
    leading = {shape[0] for shape in shapes if shape.rank}
    vectors = all(shape.rank == 1 for shape in shapes)  # such as tokens, and the next tokens
    return leading <= {None} or (len(leading) == 1 and if_unclear and not vectors)


def read(dataset: Any, owner: str, model: Any = None, *, batched: bool = True) -> Tree:
    """The elements of one pass, as arrays with a row for each example.

    `batched` settles the case that neither the `model` nor the elements' shapes do.
    """
    if dataset.cardinality() == _INFINITE:
        raise InputError(f"The dataset of {owner} never ends. Drop its .repeat().")
    specs, structure = trees.flatten(dataset.element_spec)
    if any(type(spec).__name__ != "TensorSpec" for spec in specs):
        raise InputError(f"The dataset of {owner} has ragged or sparse parts. Make them dense.")
    batches, size = list[Any](), 0
    for element in dataset.as_numpy_iterator():
        batched = batched if batches else _is_batched(dataset, element, model, batched)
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


def read_clients(client_data: Any, model: Any = None) -> dict[Any, Tree]:
    """TFF's datasets hold single examples until they are preprocessed."""
    return {
        id_: read(
            client_data.create_tf_dataset_for_client(id_), f"client {id_!r}", model, batched=False
        )
        for id_ in client_data.client_ids
    }
