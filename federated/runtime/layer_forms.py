"""Swaps faster forms of stock Keras layers in while a program is traced.

The model, its variables and its saved form stay as they are.
"""

import contextlib
import contextvars
import functools
import math
import os
from collections.abc import Callable, Iterator
from typing import Any

from keras import layers

from tfgda import keras_internals
from tfgda.errors import check_choice
from tfgda.forms import convolution, pooling, recurrent
from tfgda.swapping import swapped

#: Which convolutions become matrix products: none; those of few input channels; all, through
#: patches; or all, with fewer products where that pays.
FORMS = ("native", "shallow", "patches", "spectral")
_BESIDE_KERNELS = "by size"  # for TensorFlow's own CPU kernels
_SHALLOW_CHANNELS, _WIDEST_POOL = 4, 3
_COST_OF_PATCHES = 1.3  # over that of those kernels

_FORM = contextvars.ContextVar("layer_form", default="native")


def choose(lowering: str, accelerator: str | None) -> str:
    if lowering not in ("xla", "vmap"):
        return _BESIDE_KERNELS if lowering != "eager" and not accelerator else "native"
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
    if recurrent.is_plain(layer):
        return "inner_loop", functools.partial(recurrent.inner_loop, layer)
    if convolution.is_plain(layer):
        settings = {"strides": layer.strides, "padding": layer.padding}
        if form == _BESIDE_KERNELS:
            return "convolution_op", functools.partial(convolution.by_map_size, **settings)
        if form == "shallow" and layer.kernel.shape[2] > _SHALLOW_CHANNELS:
            return None
        product = functools.partial(convolution.conv2d, **settings, spectral=form == "spectral")
        return "convolution_op", product
    if type(layer) is layers.MaxPooling2D and layer.data_format == "channels_last":
        settings = {"size": layer.pool_size, "strides": layer.strides, "padding": layer.padding}
        if form != _BESIDE_KERNELS and max(layer.pool_size) <= _WIDEST_POOL:
            return "call", functools.partial(pooling.max_pool, **settings)
    return None


@contextlib.contextmanager
def weighing(model: Any) -> Iterator[list[tuple[float, float]]]:
    """Collects for each convolution that is called its cost on TensorFlow's kernels, and in XLA."""
    costs: list[tuple[float, float]] = []

    def note(layer: Any, convolve: Callable[..., Any], x: Any, kernel: Any) -> Any:
        y = convolve(x, kernel)
        direct = math.prod(y.shape[1:3]) * math.prod(kernel.shape)
        share = convolution.share_of_products(x.shape, kernel.shape, layer.strides, layer.padding)
        is_dense = layer.kernel_size == (1, 1)
        costs.append((direct, direct * (share if share < 1 or is_dense else _COST_OF_PATCHES)))
        return y

    with contextlib.ExitStack() as undo:
        for layer in keras_internals.all_layers(model):
            if convolution.is_plain(layer):
                noting = functools.partial(note, layer, layer.convolution_op)
                undo.enter_context(swapped(layer, "convolution_op", noting))
            elif hasattr(layer, "kernel_size"):
                costs.append((0, math.inf))  # XLA's own is thirty times slower
        yield costs


@contextlib.contextmanager
def fast_layers(model: Any) -> Iterator[None]:
    """Within this block, a call of `model` takes the forms that suit the program being traced."""
    form = _FORM.get()
    with contextlib.ExitStack() as undo:
        for layer in keras_internals.all_layers(model) if form != "native" else ():
            if layer.built and (replacement := _replacement(layer, form)):
                undo.enter_context(swapped(layer, *replacement))
        yield
