"""LSTM and GRU with a single matrix product in each turn of the loop over time.

Keras's loop also projects the inputs, and its gradient adds up those of both kernels step by
step. Here each of these is one large product, outside the loop.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import keras
from keras import ops

from tfgda import backend
from tfgda.forms import products

Tensor = Any
#: Gives the next states from the projected input, the projected output, and the states.
Gates = Callable[..., list[Tensor]]


def is_plain(layer: Any) -> bool:
    """Whether `inner_loop` can stand in for the layer's own."""
    return (
        type(layer) in (keras.layers.LSTM, keras.layers.GRU)
        and layer.cell.implementation == 2
        and getattr(layer.cell, "reset_after", True)
        and not (layer.unroll or layer.recurrent_dropout or layer.use_cudnn is True)
        and layer.compute_dtype == layer.cell.compute_dtype
    )


def _lstm(cell: Any, x: Tensor, recurrent: Tensor, _: Tensor, c: Tensor) -> list[Tensor]:
    enter, keep, new, show = ops.split(x + recurrent, 4, axis=1)
    gate, activation = cell.recurrent_activation, cell.activation
    # XLA does not vectorize a loop with all three functions in it.
    c = backend.materialized(gate(keep) * c) + backend.materialized(gate(enter)) * activation(new)
    return [gate(show) * activation(c), c]


def _gru(cell: Any, x: Tensor, recurrent: Tensor, h: Tensor) -> list[Tensor]:
    (x_z, x_r, x_h), (h_z, h_r, h_h) = ops.split(x, 3, axis=1), ops.split(recurrent, 3, axis=1)
    keep, reset = cell.recurrent_activation(x_z + h_z), cell.recurrent_activation(x_r + h_r)
    keep, reset = map(backend.materialized, (keep, reset))
    return [keep * h + (1 - keep) * cell.activation(x_h + reset * h_h)]


def _rows(sequence: Tensor) -> Tensor:
    return ops.reshape(sequence, (-1, sequence.shape[-1]))


def _run(gates: Gates, *arguments: Tensor) -> Sequence[Tensor]:
    """The outputs at all times, and the last states. Time is the first axis."""

    def masked(shown: Tensor, x: Tensor, recurrent: Tensor, *states: Tensor) -> list[Tensor]:
        pairs = zip(gates(x, recurrent, *states), states, strict=True)
        return [ops.where(shown > 0, new, old) for new, old in pairs]

    @ops.custom_gradient
    def run(mask: Tensor, xs: Tensor, kernel: Tensor, bias: Tensor, *first: Tensor) -> Any:
        times = products.Kernel(kernel)

        def forward(states: list[Tensor], now: list[Tensor]) -> Any:
            recurrent = times.forward(states[0]) + bias
            return masked(*now, recurrent, *states), [recurrent, *states]

        last, (recurrents, *before) = backend.scan(forward, first, [mask, xs])

        def gradient(*upstream: Any) -> Any:
            d_outputs, *d_last = keras.tree.flatten(upstream)

            def backward(d_states: list[Tensor], now: list[Tensor]) -> Any:
                d_output, shown, *inputs = now
                d_new = [d_states[0] + d_output, *d_states[1:]]
                d_x, d_recurrent, d_h, *d_rest = backend.pull_back(
                    functools.partial(masked, shown), inputs, d_new
                )
                d_h += times.backward(d_recurrent)
                # An LSTM adds the two projections, so they have one gradient.
                return [d_h, *d_rest], [d_x] if d_rest else [d_x, d_recurrent]

            steps = [d_outputs, mask, xs, recurrents, *before]
            d_first, d_steps = backend.scan(backward, d_last, steps, reverse=True)
            d_kernel = times.gradient(_rows(before[0]), _rows(d_steps[-1]))
            d_bias = ops.sum(_rows(d_steps[-1]), axis=0)
            return ops.zeros_like(mask), d_steps[0], d_kernel, d_bias, *d_first

        return (ops.concatenate([before[0][1:], last[0][None]]), *last), gradient

    return run(*map(backend.read_now, arguments))


def inner_loop(
    layer: Any, sequences: Tensor, initial_state: Any, mask: Any, training: bool = False
) -> tuple[Tensor, Tensor, list[Tensor]]:
    """As the layer's method of this name."""
    cell, is_lstm = layer.cell, type(layer) is keras.layers.LSTM
    if training and 0 < cell.dropout < 1:
        sequences = sequences * cell.get_dropout_mask(sequences[:, 0, :])[:, None]
    mask = keras.tree.flatten(mask)[0]
    shown = ops.ones_like(sequences[:, :, :1]) if mask is None else mask[:, :, None]
    shown, xs = (ops.swapaxes(ops.cast(one, sequences.dtype), 0, 1) for one in (shown, sequences))
    if layer.go_backwards:
        shown, xs = ops.flip(shown, 0), ops.flip(xs, 0)
    width = cell.kernel.shape[-1]
    biases = [ops.zeros(width, xs.dtype)] * 2
    if cell.use_bias:
        biases = [cell.bias, biases[1]] if is_lstm else [cell.bias[0], cell.bias[1]]
    projected = products.matmul(_rows(xs), cell.kernel) + biases[0]
    xs = ops.reshape(projected, (xs.shape[0], -1, width))
    gates = functools.partial(_lstm if is_lstm else _gru, cell)
    states = keras.tree.flatten(initial_state)
    outputs, *states = _run(gates, shown, xs, cell.recurrent_kernel, biases[1], *states)
    if mask is not None and layer.zero_output_for_mask:
        outputs = ops.where(shown > 0, outputs, 0)
    elif mask is not None and keras.config.backend() == "tensorflow":
        # Before the first step that counts, it gives zeros, and JAX the initial state.
        outputs = ops.where(ops.cumsum(shown, axis=0) > 0, outputs, 0)
    return outputs[-1], ops.swapaxes(outputs, 0, 1), states
