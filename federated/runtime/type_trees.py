"""Converts between Python trees and flat lists in the order of a federated-language type."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import federated_language as fl
import keras
import numpy as np

from federated.trees import Tree
from federated.weights import Weights
from tfgda.errors import InputError


def _elements(node: Tree) -> list[tuple[str | None, Tree]] | None:
    """The names and children of a container, or None for a leaf."""
    if isinstance(node, Weights):
        node = node.tensors
    if isinstance(node, Mapping):
        return list(node.items())
    if isinstance(node, tuple | list):
        names = getattr(node, "_fields", [None] * len(node))
        return list(zip(names, node, strict=True))
    return [] if node is None else None


class _Nothing:
    """The container of None, which is an empty struct."""

    def __new__(cls, _: object) -> None:  # type: ignore[misc]
        return None


def type_of(tree: Tree) -> fl.Type:
    """The type of a tree whose leaves are tensors, variables or types. It keeps the containers."""
    if isinstance(tree, fl.Type):
        return tree
    elements = _elements(tree)
    if elements is None:
        return fl.TensorType(np.dtype(keras.backend.standardize_dtype(tree.dtype)), tree.shape)
    container = _Nothing if tree is None else type(tree)
    return fl.StructWithPythonType([(name, type_of(child)) for name, child in elements], container)


def leaf_types(type_: fl.Type) -> list[Any]:
    """The types within `type_` that are no structs."""
    if isinstance(type_, fl.StructType):
        return [leaf for child in type_ for leaf in leaf_types(child)]
    return [type_]


def size_in_bytes(type_: fl.Type) -> int:
    """Of the tensors in `type_`, leaving out those of unknown size."""
    known = (t for t in leaf_types(type_) if None not in t.shape)
    return sum(math.prod(t.shape) * t.dtype.itemsize for t in known)


def flatten(value: Tree, type_: fl.Type) -> list[Any]:
    """One entry of `value` for each of `leaf_types(type_)`. Dicts are read by name."""
    if not isinstance(type_, fl.StructType):
        return [value]
    if isinstance(value, Weights):
        value = value.tensors
    try:
        if isinstance(value, Mapping):
            value = [value[name] for name, _ in type_.items()]
        pairs = list(zip(() if value is None else value, type_, strict=True))
    except (KeyError, TypeError, ValueError):
        raise InputError(f"Expected a value of type {type_}, got {value!r}.") from None
    return [leaf for child, child_type in pairs for leaf in flatten(child, child_type)]


def unflatten(leaves: Iterator[Any], type_: fl.Type) -> Tree:
    """The inverse of `flatten`. It takes from `leaves` as many as it needs."""
    if not isinstance(type_, fl.StructType):
        return next(leaves)
    names = [name for name, _ in type_.items()]
    children = [unflatten(leaves, child) for child in type_]
    container = type_.python_container or (dict if names and all(names) else tuple)
    if issubclass(container, Mapping):
        return container(zip(names, children, strict=True))
    return container(*children) if hasattr(container, "_fields") else container(children)


def as_tree(type_: fl.Type) -> Tree:
    """Like a value of this type, with its tensors' types as leaves."""
    return unflatten(iter(leaf_types(type_)), type_)
