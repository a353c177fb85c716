"""Smaller uploads. A compressor's payload is what `bytes_up` counts."""

import math

import numpy as np
from keras import ops

from federated import hooks
from federated.configured import overrides
from federated.training import batches
from federated.trees import Tree
from federated.uploads import Output, Sender, Stage, Upload
from federated.weights import Tensor, Weights
from tfgda.errors import check_count, check_flag, check_number

__all__ = ["Compressor", "PowerSGD", "Quantize", "RandomK", "TopK"]

_WORDS_PER_BUCKET = 32


class Compressor(Stage):
    """The base of compressors. The methods are traced, as an algorithm's are.

    Args:
        error_feedback: whether a client keeps what was lost, and adds it to its next update.
    """

    #: The server decodes each payload. If not, payloads must add up, and all clients get one `key`.
    needs_each_upload = True

    def __init__(self, error_feedback: bool = True) -> None:
        self.error_feedback = check_flag("error_feedback", error_feedback)

    @property
    def keeps_mean(self) -> bool:
        return self.error_feedback

    @property
    def keeps_client_state(self) -> bool:
        return self.error_feedback or overrides(self, "initial_state")

    def initial_client_state(self, zeros: Weights) -> Tree:
        return zeros if self.error_feedback else (), self.initial_state(zeros)

    def apply(self, upload: Upload, sender: Sender) -> Output:
        (error, old), update = sender.state, upload.pseudo_gradient
        update = update + error if error else update
        key = sender.key if self.needs_each_upload else ops.cast(sender.round, "int32")
        payload, new = hooks.pair("encode", self.encode(update, old, key), (), "payload and state")
        read = hooks.like("decode", self.decode(payload, update.map(ops.zeros_like)), update)
        state = update - read if error else (), hooks.same_state("encode", new, old)
        return Output(upload._replace(pseudo_gradient=read), state, payload=payload)

    def initial_state(self, zeros: Weights) -> Tree:
        """What a client keeps for the compressor, besides the error."""
        return ()

    def encode(self, update: Weights, state: Tree, key: Tensor) -> tuple[Tree, Tree]:
        """The tensors that travel, and the next state. `key` is a random int32."""
        raise NotImplementedError

    def decode(self, payload: Tree, zeros: Weights) -> Weights:
        """The update that a payload stands for. `zeros` has its shapes."""
        raise NotImplementedError


class Quantize(Compressor):
    """Rounds each value at random to one of the levels around it (after Alistarh et al., 2017).

    A bucket of 32 packed words has its own lowest level and spacing. Without error feedback the
    result is unbiased. With it, each bucket is scaled to lie nearest to its values, since an
    error larger than the update would grow from round to round.

    Args:
        bits: of a value, from 1 to 16.
        error_feedback: see `Compressor`.
    """

    def __init__(self, bits: int = 2, error_feedback: bool = True) -> None:
        self.bits = check_count("bits", bits, 1, 16)
        super().__init__(error_feedback)

    def _shifts(self) -> Tensor:
        return ops.arange(32 // self.bits, dtype="int32") * self.bits

    def encode(self, update: Weights, state: Tree, key: Tensor) -> tuple[Tree, Tree]:
        flat, per_word, top = update.flatten(), 32 // self.bits, 2**self.bits - 1
        width = _WORDS_PER_BUCKET * per_word
        flat = ops.pad(flat, [[0, -flat.shape[0] % width]])
        dither = batches.mix(key, ops.arange(flat.shape[0], dtype="int32")) & 0xFFFF
        rows, dither = (ops.reshape(t, (-1, width)) for t in (flat, ops.cast(dither, "float32")))
        low = ops.min(rows, axis=1, keepdims=True)
        spacing = (ops.max(rows, axis=1, keepdims=True) - low) / top
        levels = ops.floor(ops.divide_no_nan(rows - low, spacing) + (dither + 0.5) / 2**16)
        levels = ops.minimum(levels, top)
        if self.error_feedback:
            rounded = low + spacing * levels
            along, square = (ops.sum(rounded * t, axis=1, keepdims=True) for t in (rows, rounded))
            low, spacing = (t * ops.divide_no_nan(along, square) for t in (low, spacing))
        fields = ops.reshape(ops.cast(levels, "int32"), (-1, per_word))
        return (ops.sum(ops.left_shift(fields, self._shifts()), axis=1), low, spacing), state

    def decode(self, payload: Tree, zeros: Weights) -> Weights:
        words, low, spacing = payload
        levels = ops.right_shift(words[:, None], self._shifts()) & (2**self.bits - 1)
        rows = low + spacing * ops.reshape(ops.cast(levels, "float32"), (low.shape[0], -1))
        return zeros.unflatten(ops.reshape(rows, (-1,)))


class TopK(Compressor):
    """Sends the model's largest changes and their positions, 8 bytes each (Stich et al., 2018).

    Args:
        share: of all values.
        error_feedback: see `Compressor`.
    """

    def __init__(self, share: float = 0.04, error_feedback: bool = True) -> None:
        self.share = check_number("share", share, 1, positive=True)
        super().__init__(error_feedback)

    def encode(self, update: Weights, state: Tree, key: Tensor) -> tuple[Tree, Tree]:
        flat = update.flatten()
        _, positions = ops.top_k(ops.abs(flat), max(1, round(self.share * flat.shape[0])))
        return (ops.take(flat, positions), positions), state

    def decode(self, payload: Tree, zeros: Weights) -> Weights:
        largest, positions = payload
        return zeros.unflatten(ops.scatter(positions[:, None], largest, (zeros.size,)))


class RandomK(Compressor):
    """Sends the changes at random positions, the same for a round's clients (Stich et al., 2018).

    So payloads add up, and can go through a secure sum.

    Args:
        share: of all values.
        error_feedback: see `Compressor`. Without it, values are scaled up to be unbiased.
    """

    needs_each_upload = False

    def __init__(self, share: float = 0.25, error_feedback: bool = True) -> None:
        self.share = check_number("share", share, 1, positive=True)
        super().__init__(error_feedback)

    def _positions(self, size: int, key: Tensor) -> Tensor:
        first = ops.arange(max(1, round(self.share * size)), dtype="int32")
        return batches.shuffle(first, ops.array(size, "int32"), batches.mix(key, size))

    def encode(self, update: Weights, state: Tree, key: Tensor) -> tuple[Tree, Tree]:
        values = ops.take(update.flatten(), self._positions(update.size, key))
        factor = 1 if self.error_feedback else update.size / values.shape[0]
        return (factor * values, key), state

    def decode(self, payload: Tree, zeros: Weights) -> Weights:
        positions = self._positions(zeros.size, payload[1])
        return zeros.unflatten(ops.scatter(positions[:, None], payload[0], (zeros.size,)))


class PowerSGD(Compressor):
    """Sends each kernel as two thin matrices, found by one power step (Vogels et al., 2019).

    Each client factors its own update, starting from its last factor, so a round needs one
    exchange. A tensor that the factors would not shrink is sent whole.

    Args:
        rank: of the factors.
        error_feedback: see `Compressor`.
    """

    def __init__(self, rank: int = 4, error_feedback: bool = True) -> None:
        self.rank = check_count("rank", rank)
        super().__init__(error_feedback)

    def _shrinks(self, tensor: Tensor) -> bool:
        rows, columns = math.prod(tensor.shape[:-1]), math.prod(tensor.shape[-1:])
        return self.rank * (rows + columns) < rows * columns

    def initial_state(self, zeros: Weights) -> Tree:
        rng = np.random.default_rng(0)
        return tuple(
            ops.array(rng.normal(size=(t.shape[-1], self.rank)), "float32")
            for t in filter(self._shrinks, zeros.tensors)
        )

    def encode(self, update: Weights, state: Tree, key: Tensor) -> tuple[Tree, Tree]:
        payload, starts, kept = list[Tree](), iter(state), []
        for tensor in update.tensors:
            if not self._shrinks(tensor):
                payload.append((tensor,))
                continue
            matrix = ops.reshape(ops.cast(tensor, "float32"), (-1, tensor.shape[-1]))
            left = ops.qr(ops.matmul(matrix, next(starts)))[0]
            kept.append(ops.matmul(ops.transpose(matrix), left))
            payload.append((left, kept[-1]))
        return tuple(payload), tuple(kept)

    def decode(self, payload: Tree, zeros: Weights) -> Weights:
        whole = (ops.matmul(p[0], ops.transpose(p[1])) if p[1:] else p[0] for p in payload)
        return Weights(whole).map(lambda t, z: ops.cast(ops.reshape(t, z.shape), z.dtype), zeros)
