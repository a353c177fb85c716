"""TensorFlow's programs in a form that outlives the process. It uses TensorFlow's private API."""

import contextlib
import functools
import os
import tempfile
import threading
import weakref
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import tensorflow as tf
from tensorflow.compiler.tf2xla.ops import gen_xla_ops
from tensorflow.core.framework import function_pb2
from tensorflow.python.client import pywrap_tf_session
from tensorflow.python.eager import context
from tensorflow.python.eager.polymorphic_function import compiler_ir

from federated.runtime import disk_cache
from federated.weights import Tensor


def _open_exchange() -> tempfile.TemporaryDirectory[str] | None:
    """A folder in which XLA looks for machine code, and leaves what it compiles.

    It is not the cache itself, since XLA neither checks its files nor limits their size.
    TensorFlow reads the flags once, so this does nothing after it has run an operation.
    """
    own = os.environ.get("TF_XLA_FLAGS")
    if not disk_cache.root() or "persistent_cache" in (own or ""):
        return None
    try:
        folder = tempfile.TemporaryDirectory(prefix="tfgda-", ignore_cleanup_errors=True)
    except OSError:
        return None
    flags = f'--tf_xla_persistent_cache_directory="{folder.name}"'
    os.environ["TF_XLA_FLAGS"] = f"{own or ''} {flags} --tf_xla_persistent_cache_device_types=CPU"
    pywrap_tf_session.TF_GetXlaConstantFoldingDisabled()  # reads them
    os.environ["TF_XLA_FLAGS"] = own or ""
    if own is None:
        del os.environ["TF_XLA_FLAGS"]
    return folder


_EXCHANGE = _open_exchange()


def _as_one_operation(graph: Any) -> Any:
    """The same function as StableHLO, which spares later processes TensorFlow's translation."""
    module = compiler_ir.from_concrete_function(graph)("stablehlo_serialized")
    if b"\0mhlo\0" in module:  # a dialect that it writes, as for `erf`, and cannot read
        return graph
    types = {"Tout": [t.dtype for t in graph.outputs], "Sout": [t.shape for t in graph.outputs]}

    @tf.function(jit_compile=True, autograph=False)
    def call(*arguments: Tensor) -> Any:
        return gen_xla_ops.xla_call_module(arguments, 9, module, platforms=["CPU"], **types)

    return call.get_concrete_function(*(tf.TensorSpec(t.shape, t.dtype) for t in graph.inputs))


def serialize(graph: Any, name: str, lowering: str) -> bytes | None:
    """Its functions, with the outermost last. None if it gives nothing, or XLA needs values."""
    if not graph.outputs:
        return None
    try:
        graph = _as_one_operation(graph) if lowering == "xla" else graph
    except (ValueError, tf.errors.OpError):
        return None
    library = graph.graph.as_graph_def().library
    library.function.append(graph.function_def)
    # XLA's files go by the name, and another process has its own functions under the usual ones.
    names = {one.signature.name: f"{name}_{at}" for at, one in enumerate(library.function)}
    for function in library.function:
        function.signature.name = names[function.signature.name]
        for value in (value for node in function.node_def for value in node.attr.values()):
            for called in [value.func] if value.HasField("func") else value.list.func:
                called.name = names[called.name]
    return library.SerializeToString(deterministic=True)


@contextlib.contextmanager
def _exchanging_code(name: str) -> Iterator[None]:
    """Around a program's first call, which compiles it unless XLA finds its file."""
    if not _EXCHANGE:
        yield
        return
    folder, key = Path(_EXCHANGE.name), f"machine code {name}"
    known, _, code = (disk_cache.read(key) or b"").partition(b"/")
    with contextlib.suppress(OSError):
        if known:
            (folder / "partial").write_bytes(code)
            (folder / "partial").replace(folder / known.decode())
    yield
    with contextlib.suppress(OSError):
        for path in folder.glob("*.pb"):
            if name.encode() in (code := path.read_bytes()):
                if path.name.encode() != known:
                    disk_cache.write(key, b"/".join([path.name.encode(), code]))
                path.unlink()


class Loaded:
    """Call it with tensors. Make one for each name at a time, through `load`."""

    def __init__(self, serialized: bytes) -> None:
        context.ensure_initialized()
        for function in function_pb2.FunctionDefLibrary.FromString(serialized).function:
            context.context().add_function_def(function)
            weakref.finalize(self, context.remove_function, function.signature.name).atexit = False
        self._name, self._count = function.signature.name, len(function.signature.output_arg)
        self._first_call = [functools.partial(_exchanging_code, self._name)]
        self._lock = threading.Lock()

    def __call__(self, *tensors: Tensor) -> Sequence[Tensor]:
        with contextlib.ExitStack() as stack:
            with self._lock:  # so that no thread compiles before the file is there
                if self._first_call:
                    stack.enter_context(self._first_call.pop()())
            return context.context().call_function(self._name.encode(), list(tensors), self._count)


_LOADED: weakref.WeakValueDictionary[str, Loaded] = weakref.WeakValueDictionary()


def load(name: str, serialized: bytes) -> Loaded:
    return _LOADED.get(name) or _LOADED.setdefault(name, Loaded(serialized))
