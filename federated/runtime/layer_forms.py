"""Swaps faster forms of stock Keras layers in while a CPU program is traced.

The model, its variables and its saved form stay as they are.
"""

import contextlib
import contextvars
import functools
from collections.abc import Callable, Iterator
from typing import Any

from keras import layers

from tfgda import convolution, keras_internals

_ENABLED = contextvars.ContextVar("fast_layers", default=False)


@contextlib.contextmanager
def use(enabled: bool) -> Iterator[None]:
    token = _ENABLED.set(enabled)
    try:
        yield
    finally:
        _ENABLED.reset(token)


def _replacement(layer: Any) -> tuple[str, Callable[..., Any]] | None:
    """The method to replace and its faster form. Subclasses may mean something else by it."""
    if getattr(layer, "data_format", None) != "channels_last":
        return None
    if convolution.is_plain(layer):
        form = functools.partial(convolution.conv2d, strides=layer.strides, padding=layer.padding)
        return "convolution_op", form
    if (
        type(layer) is layers.MaxPooling2D
        and layer.padding == "valid"
        and tuple(layer.pool_size) == tuple(layer.strides) == (2, 2)
    ):
        return "call", convolution.max_pool_2x2
    return None


def beat_native_kernels(model: Any) -> bool:
    """Whether XLA with these forms outruns TensorFlow's own CPU kernels on `model`.

    XLA's convolutions are many times slower than those, and patches somewhat slower.
    """
    found = [layer for layer in keras_internals.all_layers(model) if hasattr(layer, "kernel_size")]
    return not found or (
        all(map(_replacement, found))
        and any(convolution.suits_spectral(c.kernel.shape, c.strides) for c in found if c.built)
    )


@contextlib.contextmanager
def fast_layers(model: Any) -> Iterator[None]:
    """Within this block, a call of `model` takes the forms that suit the program being traced."""
    with contextlib.ExitStack() as undo:
        for layer in keras_internals.all_layers(model) if _ENABLED.get() else ():
            replacement = _replacement(layer)
            if replacement:
                # Through `vars`, which Keras does not track.
                own, name = vars(layer), replacement[0]
                if name in own:
                    undo.callback(own.update, {name: own[name]})
                else:
                    undo.callback(own.pop, name)
                own.update([replacement])
        yield
