"""Brings all clients' values to the server, for rules that need every report at once."""

import weakref
from collections.abc import Callable
from typing import Any

import federated_language as fl
from keras import ops

from federated import trees
from federated.runtime import type_trees
from federated.runtime.backend_interface import FlatFunction
from federated.trees import Tree

_APPENDERS: weakref.WeakSet[FlatFunction] = weakref.WeakSet()


def only_appends(function: FlatFunction) -> bool:
    """If so, a fold of it can be one stacking, and need not copy all rows for each client."""
    return function in _APPENDERS


def federated_stack(value: Any, local: Callable[..., Any]) -> Any:
    """A `federated_aggregate` that gives each tensor a first axis of clients.

    The runtime may add rows of zeros, so that few shapes are compiled. So send a flag along.

    Args:
        value: placed at the clients.
        local: makes and keeps a local computation, given a function, its types and its `result`.
    """
    row = value.type_signature.member
    types = type_trees.as_tree(row)
    rows = trees.map_leaves(lambda t: fl.TensorType(t.dtype, (None, *t.shape)), types)

    def none() -> Tree:
        return trees.map_leaves(lambda t: ops.zeros((0, *t.shape), t.dtype.name), types)

    def join(first: Tree, second: Tree) -> Tree:
        return trees.map_leaves(lambda *both: ops.concatenate(both), first, second)

    def append(stack: Tree, own: Tree) -> Tree:
        return join(stack, trees.map_leaves(lambda tensor: tensor[None], own))

    accumulate = local(append, rows, row, result=rows)
    _APPENDERS.add(accumulate.flat_function)
    merge, report = (
        local(join, rows, rows, result=rows),
        local(lambda all_: all_, rows, result=rows),
    )
    return fl.federated_aggregate(value, local(none, result=rows)(), accumulate, merge, report)
