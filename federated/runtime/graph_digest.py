"""Tells whether two TensorFlow graphs compute the same."""

import functools
import hashlib
from collections.abc import Sequence
from typing import Any

import tensorflow as tf

# TensorFlow marks these as having state, but they have only that of the functions they call.
_CONTROL_FLOW = ("While", "If", "Case", "StatefulPartitionedCall", "Assert")


def of(graph: Any) -> str | None:
    """Of operations and their wiring. Names are left out, since each trace has new ones.

    None if an operation has state of its own, which two runs must not share.
    """
    graph_def = graph.as_graph_def()
    functions = {function.signature.name: function for function in graph_def.library.function}

    def of_nodes(nodes: Sequence[Any], inputs: Sequence[str], outputs: Sequence[str]) -> str:
        numbers = {name: at for at, name in enumerate([*inputs, *(node.name for node in nodes)])}

        def wire(reference: str) -> str:
            name, _, output = reference.lstrip("^").partition(":")
            return f"{reference.startswith('^')} {numbers[name]}:{output}"

        digest = hashlib.sha256(str(list(map(wire, [*inputs, *outputs]))).encode())
        for node in nodes:
            if node.op not in _CONTROL_FLOW and graph.op_def_for_type(node.op).is_stateful:
                raise LookupError
            digest.update(f"{node.op} {node.device} {list(map(wire, node.input))}".encode())
            for key, value in sorted(node.attr.items()):
                called = [value.func] if value.HasField("func") else value.list.func
                if called:
                    digest.update(f"{key} {[of_function(one.name) for one in called]}".encode())
                elif not key.startswith("_"):
                    digest.update(key.encode() + value.SerializeToString(deterministic=True))
        return digest.hexdigest()

    @functools.cache
    def of_function(name: str) -> str:
        signature, results = functions[name].signature, functions[name].ret
        outputs = [results[output.name] for output in signature.output_arg]
        return of_nodes(functions[name].node_def, [a.name for a in signature.input_arg], outputs)

    try:
        names = [[tensor.op.name for tensor in graph.inputs], [t.name for t in graph.outputs]]
        return of_nodes(graph_def.node, *names)
    except (LookupError, tf.errors.NotFoundError):
        return None
