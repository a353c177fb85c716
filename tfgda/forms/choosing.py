"""Which form each layer takes, and whether XLA with those outruns TensorFlow's own kernels."""

import contextlib
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import keras
from keras import layers

from tfgda import backend, keras_internals
from tfgda.forms import convolution, dense, pooled_convolution, pooling, products, recurrent
from tfgda.swapping import swapped

#: Which convolutions become matrix products: none; those of few input channels; all, through
#: patches; or all, with fewer products where that pays.
FORMS = ("native", "shallow", "patches", "spectral")
BESIDE_KERNELS = "by size"  # for programs that run on TensorFlow's own CPU kernels
_SHALLOW_CHANNELS, _WIDEST_POOL = 4, 3
_COST_OF_PATCHES = 1.3  # over that of those kernels
# Of an example. Above it, about a hundred steps repay the seconds of compiling.
_MANY_MULTIPLY_ADDS = 1e8

#: Multiply-adds, or what takes as long: on TensorFlow's kernels, and in XLA.
Cost = tuple[float, float]


def _replacements(
    layer: Any, form: str, pairing: pooled_convolution.Pairing, rounds: bool
) -> Iterator[tuple[str, Callable[..., Any]]]:
    """Methods, with their faster forms. Subclasses may mean something else by them."""
    if recurrent.is_plain(layer):
        yield "inner_loop", functools.partial(recurrent.inner_loop, layer)
    elif dense.summed_axes(layer) and (layer.lora_enabled or rounds):
        yield "call", functools.partial(dense.call, layer)
    elif convolution.is_plain(layer):
        settings = {"strides": layer.strides, "padding": layer.padding}
        if form == BESIDE_KERNELS:
            yield "convolution_op", functools.partial(convolution.by_map_size, **settings)
        elif form != "shallow" or layer.kernel.shape[2] <= _SHALLOW_CHANNELS:
            product = functools.partial(convolution.conv2d, **settings, spectral=form == "spectral")
            yield "convolution_op", product
        if form == "spectral" and pooled_convolution.commutes(layer):
            yield "call", functools.partial(pairing.convolve, layer)
    elif type(layer) is layers.Flatten and form == "spectral":
        # Fused with the layers before it, it would keep XLA from vectorizing those.
        yield "call", lambda inputs: layers.Flatten.call(layer, backend.materialized(inputs))
    elif type(layer) is layers.MaxPooling2D and layer.data_format == "channels_last":
        settings = {"size": layer.pool_size, "strides": layer.strides, "padding": layer.padding}
        if form == "spectral" and pooling.is_2x2(**settings):
            yield "call", pairing.pool
        elif form != BESIDE_KERNELS and max(layer.pool_size) <= _WIDEST_POOL:
            yield "call", functools.partial(pooling.max_pool, **settings)


def _where_sizes_are_known(
    form: Callable[..., Any], stock: Callable[..., Any], *args: Any, **kwargs: Any
) -> Any:
    x = args[0] if args else next(iter(kwargs.values()))
    return (stock if None in tuple(x.shape[1:]) else form)(*args, **kwargs)


@contextlib.contextmanager
def in_form(model: Any, form: str, rounded: Sequence[Any] = ()) -> Iterator[None]:
    """Within it, a call of `model` takes this form. Its variables and its saved form stay.

    In the "spectral" form, the large products of the `rounded` layers are in bfloat16.
    """
    pairing, lower = pooled_convolution.Pairing(), set(map(id, rounded))
    with contextlib.ExitStack() as undo:
        for layer in keras_internals.all_layers(model) if form != "native" else ():
            rounds = form == "spectral" and id(layer) in lower
            for name, faster in _replacements(layer, form, pairing, rounds) if layer.built else ():
                own = functools.partial(_where_sizes_are_known, faster, getattr(layer, name))
                own = products.in_bfloat16()(own) if rounds else own
                undo.enter_context(swapped(layer, name, own))
        yield


def _cost(layer: Any, image: Sequence[Any], output: Sequence[Any]) -> Cost:
    if not convolution.is_plain(layer) or None in tuple(image[1:]):
        return 0, math.inf  # XLA's own convolution is up to thirty times slower
    direct = math.prod(output[1:3]) * math.prod(layer.kernel.shape)
    share = convolution.share_of_products(image, layer.kernel.shape, layer.strides, layer.padding)
    return direct, direct * (
        share if share < 1 or layer.kernel_size == (1, 1) else _COST_OF_PATCHES
    )


@contextlib.contextmanager
def weighing(model: Any) -> Iterator[list[Cost]]:
    """Collects the cost of each convolution that is called within it."""
    costs: list[Cost] = []

    def note(layer: Any, call: Callable[..., Any], x: Any, *args: Any, **kwargs: Any) -> Any:
        y = call(x, *args, **kwargs)
        costs.append(_cost(layer, x.shape, y.shape))
        return y

    with contextlib.ExitStack() as undo:
        for layer in keras_internals.all_layers(model):
            if convolution.is_plain(layer):
                noting = functools.partial(note, layer, layer.convolution_op)
                undo.enter_context(swapped(layer, "convolution_op", noting))
            elif hasattr(layer, "kernel_size"):
                costs.append((0, math.inf))
        yield costs


def suits_xla(costs: Sequence[Cost]) -> bool:
    return bool(sum(native - compiled for native, compiled in costs) >= 0)


def _costs_in_graph(model: Any) -> Iterator[Cost]:
    for operation, inputs, outputs in keras_internals.calls_in(model):
        if keras_internals.is_graph(operation):
            yield from _costs_in_graph(operation)
        elif hasattr(operation, "kernel_size"):
            yield _cost(operation, inputs[0].shape, outputs[0].shape)
        elif isinstance(operation, keras.Layer):
            inner = keras_internals.all_layers(operation)
            yield from ((0, math.inf) for one in inner if hasattr(one, "kernel_size"))


def repays_compiling(model: Any) -> bool:
    """Whether a graph's convolutions are large, and faster in XLA."""
    costs = list(_costs_in_graph(model))
    return suits_xla(costs) and sum(native for native, _ in costs) >= _MANY_MULTIPLY_ADDS
