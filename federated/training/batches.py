"""Draws batches on the device, by integer arithmetic that every backend computes alike."""

import functools
from collections.abc import Callable
from typing import NamedTuple, TypeVar

import federated_language as fl
import numpy as np
from keras import ops

from federated import runtime, trees
from federated.population.population import ClientData
from federated.trees import Tree
from federated.weights import Tensor

_FEISTEL_PAIRS = 4

Carry = TypeVar("Carry")
SHORT_BATCH_TYPE = fl.TensorType(np.int8, (None,))


class Batch(NamedTuple):
    """Rows of one client. A short batch may be padded with more of its rows."""

    x: Tree  # the inputs, before any augmentation
    y: Tree  # the targets
    sample_weight: Tree  # or None
    mask: Tensor | None  # 1 for each real row, and 0 for padding


def with_mask(batch: Batch) -> Batch:
    rows = trees.leaves(batch.x)[0]
    ones = ops.ones(ops.shape(rows)[:1], "float32")
    return batch if batch.mask is not None else batch._replace(mask=ones)


def mix(key: Tensor | int, value: Tensor | int) -> Tensor:
    """Hashes two int32s to a non-negative one, by multiplications that wrap round."""
    value = ops.array(value, "int32") if isinstance(value, int) else value
    hashed = key + value * 0x2545F491
    for multiplier in (0x7FEB352D, 0x46CA68B5):
        hashed = (hashed ^ (ops.right_shift(hashed, 15) & 0x1FFFF)) * multiplier
    return (hashed ^ (ops.right_shift(hashed, 16) & 0xFFFF)) & 0x7FFFFFFF


def shuffle(positions: Tensor, n: Tensor, key: Tensor, batch_size: int = 1) -> Tensor:
    """The entries at `positions` of a random permutation of `range(n)`.

    Sorting needs arrays of the client's size, so a compilation for each size. This is a Feistel
    network on a grid of at least n cells; a cell beyond n is sent through it again.
    Rows that fit into one batch are only rotated, since their order changes no step.
    """
    wide = ops.cast(ops.ceil(ops.sqrt(ops.cast(n, "float32"))), "int32")
    # On a grid of a few cells the network favours some orders.
    wide = ops.maximum(wide, 4)
    tall = ops.maximum((n + wide - 1) // wide, 4)

    def scramble(cell: Tensor) -> Tensor:
        row, column = cell // wide, cell % wide
        for pair in range(_FEISTEL_PAIRS):
            row = (row + (mix(key, column * 8 + 2 * pair) & 0xFFFFFF)) % tall
            column = (column + (mix(key, row * 8 + 2 * pair + 1) & 0xFFFFFF)) % wide
        return row * wide + column

    def advance(carry: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
        cells, pending = carry
        cells = ops.where(pending, scramble(cells), cells)
        return cells, cells >= n

    rotated = (positions + mix(key, ~n) % n) % n
    start = rotated, ops.broadcast_to(n > batch_size, rotated.shape)
    return runtime.loop(lambda carry: ops.any(carry[1]), advance, start)[0]


def count(data: ClientData, batch_size: int) -> Tensor:
    """The batches in one pass over a client."""
    return (data.n + batch_size - 1) // batch_size


def gather(data: ClientData, rows: Tensor, mask: Tensor) -> Batch:
    x, y, weight = trees.map_leaves(lambda a: ops.take(a, data.start + rows, axis=0), data[:3])
    return Batch(x, y, weight, ops.cast(mask, "float32"))


def in_order(data: ClientData, batch_size: int, step: Tensor) -> Batch:
    positions = step * batch_size + ops.arange(batch_size, dtype="int32")
    return gather(data, positions % ops.maximum(data.n, 1), positions < data.n)


def shuffled(data: ClientData, batch_size: int, step: Tensor, key: Tensor, *, fill: bool) -> Batch:
    """Batch number `step`, counted through epochs that each have their own order.

    With `fill`, a short last batch is completed by rows of the client, drawn with replacement.
    """
    n, per_epoch = ops.maximum(data.n, 1), ops.maximum(count(data, batch_size), 1)
    key = mix(key, step // per_epoch)
    positions = step % per_epoch * batch_size + ops.arange(batch_size, dtype="int32")
    real = positions < n
    if fill:
        positions, real = ops.where(real, positions, mix(~key, positions)), ops.ones_like(real)
    return gather(data, shuffle(positions % n, n, key, batch_size), real)


@functools.cache
def short_batch(rows: int) -> Tensor:
    """Gives a program the size of an unpadded last batch as a shape, which is known in tracing."""
    return runtime.backend.to_device(np.zeros(rows, np.int8))


def fold(
    step: Callable[[Carry, Batch, Tensor], Carry],
    start: Carry,
    draw: Callable[[Tensor], Batch],
    per_epoch: Tensor,
    steps: Tensor,
    short: Tensor | None,
) -> Carry:
    """Calls `step` so many times: with the batch that `draw` gives for a number, and that number.

    Batches stay padded if `short` is None. Otherwise each epoch's last has that many rows, if any.
    Where the program takes any shape, that number is unknown, and a batch is cut by its mask.
    """

    def advance(state: tuple[Tensor, Carry], rows: int | None = 0) -> tuple[Tensor, Carry]:
        """Of so many `rows`: 0 for all of them, and None for those of its mask."""
        index, carry = state
        batch = draw(index)
        if short is not None:
            end = ops.cast(ops.sum(batch.mask), "int32") if rows is None else rows or None
            batch = trees.map_leaves(lambda tensor: tensor[:end], batch._replace(mask=None))
        return index + 1, step(carry, batch, index)

    def until(end: Tensor, rows: int | None, state: tuple[Tensor, Carry]) -> tuple[Tensor, Carry]:
        return runtime.loop(lambda s: s[0] < end, functools.partial(advance, rows=rows), state)

    def full(end: Tensor, state: tuple[Tensor, Carry]) -> tuple[Tensor, Carry]:
        batches = functools.partial(until, end, 0)
        return runtime.in_xla(batches, state) if runtime.is_mixed() else batches(state)

    def epoch(state: tuple[Tensor, Carry]) -> tuple[Tensor, Carry]:
        last = state[0] + per_epoch - 1
        # The second is a loop of one turn, or of none if the steps end within this epoch.
        return until(
            ops.minimum(last + 1, steps), short_rows, full(ops.minimum(last, steps), state)
        )

    short_rows = 0 if short is None else short.shape[0]
    first = trees.map_leaves(ops.convert_to_tensor, (ops.zeros((), "int32"), start))
    if short_rows == 0:
        return full(steps, first)[1]
    if short_rows is None and not runtime.is_mixed():
        return until(steps, None, first)[1]
    return runtime.loop(lambda state: state[0] < steps, epoch, first)[1]


def fold_in_order(
    step: Callable[[Carry, Batch, Tensor], Carry],
    start: Carry,
    data: ClientData,
    batch_size: int,
    short: Tensor | None,
) -> Carry:
    """`fold` over one pass through a client, unshuffled."""
    steps = count(data, batch_size)
    return fold(step, start, functools.partial(in_order, data, batch_size), steps, steps, short)
