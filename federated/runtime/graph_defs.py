"""Serializes a computation for stock TFF: the same tree, with a GraphDef in each leaf."""

from collections.abc import Iterator
from typing import Any

import federated_language as fl
import tensorflow as tf
from federated_language.proto import computation_pb2

from federated.runtime import local, type_trees
from tfgda.errors import InputError

# They mark a matrix product as part of a gradient. TensorFlow 2.14 logs an error for each.
_NEWER_HINTS = ("grad_a", "grad_b", "grad_x", "grad_y")


def _binding(type_: fl.Type, names: Iterator[str]) -> computation_pb2.TensorFlow.Binding:
    if isinstance(type_, fl.StructType):
        elements = [_binding(child, names) for child in type_]
        return computation_pb2.TensorFlow.Binding(struct={"element": elements})
    return computation_pb2.TensorFlow.Binding(tensor={"tensor_name": next(names)})


def _graph_def(graph: Any) -> Any:
    """With captured tensors as constants, and no attributes that an older TensorFlow may lack."""
    graph_def = graph.as_graph_def()
    nodes = {node.name: node for node in graph_def.node}
    for value, placeholder in graph.captures:
        if value.dtype == tf.resource:
            raise InputError(
                "The model uses a lookup table or a tf.Variable of its own, which an export "
                "cannot hold. Move that step into the preparation of the data."
            )
        node = nodes[placeholder.op.name]
        node.op = "Const"
        node.ClearField("attr")
        node.attr["dtype"].type = value.dtype.as_datatype_enum
        node.attr["value"].tensor.CopyFrom(tf.make_tensor_proto(value.numpy()))
    inner = (node for function in graph_def.library.function for node in function.node_def)
    for node in (*graph_def.node, *inner):
        for hint in _NEWER_HINTS:
            node.attr.pop(hint, None)
    return tf.compat.v1.train.export_meta_graph(
        graph_def=graph_def, graph=tf.Graph(), strip_default_attrs=True, clear_devices=True
    ).graph_def


def _with_graph(node: Any) -> tuple[Any, bool]:
    if not isinstance(node, fl.framework.CompiledComputation):
        return node, False
    function, signature = local.function_of(node.to_proto()), node.type_signature
    types = [] if signature.parameter is None else type_trees.leaf_types(signature.parameter)
    traced = tf.function(lambda *tensors: list(function(*tensors)), autograph=False)
    graph = traced.get_concrete_function(*(tf.TensorSpec(t.shape, t.dtype) for t in types)).graph
    proto = computation_pb2.Computation(type=signature.to_proto())
    proto.tensorflow.graph_def.Pack(_graph_def(graph))
    proto.tensorflow.result.CopyFrom(_binding(signature.result, (t.name for t in graph.outputs)))
    if signature.parameter is not None:
        names = (tensor.name for tensor in graph.inputs)
        proto.tensorflow.parameter.CopyFrom(_binding(signature.parameter, names))
    return fl.framework.CompiledComputation(proto, type_signature=signature), True


def serialize(computation: fl.Computation) -> bytes:
    tree, _ = fl.framework.transform_postorder(computation.to_building_block(), _with_graph)
    return tree.to_proto().SerializeToString()
