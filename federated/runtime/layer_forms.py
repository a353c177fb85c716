"""Swaps faster forms of stock Keras layers in while a program is traced.

The model, its variables and its saved form stay as they are.
"""

import contextlib
import contextvars
import functools
import os
from collections.abc import Callable, Iterator
from typing import Any

from keras import layers

from tfgda import convolution, keras_internals
from tfgda.errors import check_choice
from tfgda.swapping import swapped

#: Which convolutions become matrix products: none; those of few input channels; all, through
#: patches; or all, the large ones through a Fourier transform.
FORMS = ("native", "shallow", "patches", "spectral")
_SHALLOW_CHANNELS = 4

_FORM = contextvars.ContextVar("layer_form", default="native")


def choose(lowering: str, accelerator: str | None) -> str:
    if lowering not in ("xla", "vmap"):
        return "native"
    # Under `vmap` a convolution is a grouped one, which is slow for few channels in a group.
    on_gpu = "shallow" if lowering == "vmap" else "native"
    form = os.environ.get("TFGDA_CONVOLUTION") or (on_gpu if accelerator else "spectral")
    return check_choice("TFGDA_CONVOLUTION", form, FORMS)


@contextlib.contextmanager
def use(form: str) -> Iterator[None]:
    token = _FORM.set(form)
    try:
        yield
    finally:
        _FORM.reset(token)


def _replacement(layer: Any, form: str) -> tuple[str, Callable[..., Any]] | None:
    """The method to replace and its faster form. Subclasses may mean something else by it."""
    if getattr(layer, "data_format", None) != "channels_last":
        return None
    if convolution.is_plain(layer):
        if form == "shallow" and layer.kernel.shape[2] > _SHALLOW_CHANNELS:
            return None
        settings = {"strides": layer.strides, "padding": layer.padding}
        product = functools.partial(convolution.conv2d, **settings, spectral=form == "spectral")
        return "convolution_op", product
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
        all(_replacement(layer, "spectral") for layer in found)
        and any(convolution.suits_spectral(c.kernel.shape, c.strides) for c in found if c.built)
    )


@contextlib.contextmanager
def fast_layers(model: Any) -> Iterator[None]:
    """Within this block, a call of `model` takes the forms that suit the program being traced."""
    form = _FORM.get()
    with contextlib.ExitStack() as undo:
        for layer in keras_internals.all_layers(model) if form != "native" else ():
            if layer.built and (replacement := _replacement(layer, form)):
                undo.enter_context(swapped(layer, *replacement))
        yield
