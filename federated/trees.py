"""Nested tuples, named tuples, dicts and `Weights` of tensors. None is an empty tree."""

import hashlib
from collections.abc import Callable, Iterable
from typing import Any

import optree

Tree = Any

_NAMESPACE = "tfgda"


def register(container: Any, children: Callable[[Any], Iterable[Any]]) -> None:
    """Makes `container`, which is built from an iterable of its children, a node of trees."""
    optree.register_pytree_node(
        container,
        lambda node: (children(node), None),
        lambda _, items: container(items),
        namespace=_NAMESPACE,
    )


def flatten(tree: Tree) -> tuple[list[Any], Any]:
    """The leaves, and the structure whose `unflatten` puts them back."""
    return optree.tree_flatten(tree, namespace=_NAMESPACE)


def leaves(tree: Tree, is_leaf: Callable[[Any], bool] | None = None) -> list[Any]:
    return optree.tree_leaves(tree, is_leaf, namespace=_NAMESPACE)


def map_leaves(function: Callable[..., Any], tree: Tree, *others: Tree) -> Tree:
    return optree.tree_map(function, tree, *others, namespace=_NAMESPACE)


def digest(parts: Iterable[Any], length: int = 12) -> str:
    """Of strings and arrays."""
    hashed = hashlib.sha256()
    for part in parts:
        hashed.update(part.encode() if isinstance(part, str) else part.tobytes())
    return hashed.hexdigest()[:length]
