"""Python functions of tensors as the leaves of federated computations."""

import dataclasses
import uuid
import weakref
from collections.abc import Callable
from typing import Any

import federated_language as fl
from federated_language.proto import computation_pb2
from keras import ops

from federated import trees
from federated.runtime import type_trees
from federated.runtime.backend_interface import FlatFunction
from federated.runtime.backends import backend
from federated.runtime.remembering import remembered
from federated.trees import Tree
from federated.weights import Tensor
from tfgda.errors import InputError

_TYPE_URL = "tfgda/local_function"

# Weak, so that a model is freed with the process that uses it.
_FUNCTIONS: weakref.WeakValueDictionary[bytes, FlatFunction] = weakref.WeakValueDictionary()


def _infer_result(function: FlatFunction, parameter: fl.Type | None) -> fl.Type:
    examples = []

    def flat(*leaves: Tensor) -> list[Tensor]:
        examples.append(trees.map_leaves(ops.convert_to_tensor, function(*leaves)))
        return trees.leaves(examples[-1])

    types = backend.result_types(
        flat, [] if parameter is None else type_trees.leaf_types(parameter)
    )
    return type_trees.type_of(trees.flatten(examples[-1])[1].unflatten(types))


@dataclasses.dataclass(frozen=True)
class _Caller:
    function: Callable[..., Tree]
    parameter: fl.Type | None
    arity: int

    def __call__(self, *leaves: Tensor) -> Tree:
        if self.parameter is None:
            return self.function()
        argument = type_trees.unflatten(iter(leaves), self.parameter)
        return self.function(argument) if self.arity == 1 else self.function(*argument)


def local_computation(
    *parameters: Tree, result: Tree = None
) -> Callable[[Callable[..., Tree]], Any]:
    """Makes a pure `keras.ops` function a computation, for `federated_map` and its like.

    The tree of a federated computation holds only a key to the function, so keep the returned
    computation for as long as those that call it.

    Args:
        *parameters: the type of each argument: a type, or a tree of types or of tensors.
        result: the type of the result, which is otherwise found by tracing the function.
    """

    def wrap(function: Callable[..., Tree]) -> Any:
        arity = len(parameters)
        parameter = (
            type_trees.type_of(parameters[0] if arity == 1 else parameters) if arity else None
        )
        call = _Caller(function, parameter, arity)
        if result is None:
            result_type = remembered(lambda: _infer_result(call, parameter), call)
        else:
            result_type = type_trees.type_of(result)
        leaf_types = type_trees.leaf_types(result_type)

        def flat(*leaves: Tensor) -> list[Tensor]:
            results = zip(type_trees.flatten(call(*leaves), result_type), leaf_types, strict=True)
            return [ops.convert_to_tensor(leaf, t.dtype.name) for leaf, t in results]

        flat.result_type = result_type  # type: ignore[attr-defined]
        key = uuid.uuid4().bytes
        _FUNCTIONS[key] = flat
        signature = fl.FunctionType(parameter, result_type)
        proto = computation_pb2.Computation(type=signature.to_proto())
        proto.tensorflow.graph_def.type_url = _TYPE_URL
        proto.tensorflow.graph_def.value = key
        computation = fl.framework.ConcreteComputation(
            computation_proto=proto,
            context_stack=fl.framework.get_context_stack(),
            annotated_type=signature,
        )
        computation.flat_function = flat
        return computation

    return wrap


def function_of(proto: computation_pb2.Computation) -> FlatFunction:
    """The Python function behind a leaf of a federated computation."""
    packed = proto.tensorflow.graph_def
    if packed.type_url != _TYPE_URL or packed.value not in _FUNCTIONS:
        raise InputError(
            "This runtime runs only local functions that `local_computation` made in this "
            "process, and only while a reference to them is kept."
        )
    return _FUNCTIONS[packed.value]
