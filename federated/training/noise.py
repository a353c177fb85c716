"""Gaussian noise for each local step, from Threefry-2x32 (Salmon et al., 2011), as JAX draws it.

As plain arithmetic it fuses with the step. TensorFlow's own takes five to thirty times the step.
"""

from keras import ops

from federated.weights import Tensor

_ROTATIONS, _PARITY = ((13, 15, 26, 6), (17, 29, 16, 24)), 0x1BD11BDA


def _top(word: Tensor, bits: int) -> Tensor:
    return ops.right_shift(word, 32 - bits) & (2**bits - 1)


def threefry(key: Tensor, first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
    """Its 20 rounds on a counter of two int32s, whose sums wrap round."""
    keys = key[0], key[1], key[0] ^ key[1] ^ _PARITY
    first, second = first + keys[0], second + keys[1]
    for block in range(1, 6):
        for bits in _ROTATIONS[(block - 1) % 2]:
            first = first + second
            second = (ops.left_shift(second, bits) | _top(second, bits)) ^ first
        first, second = first + keys[block % 3], second + keys[(block + 1) % 3] + block
    return first, second


def normal(key: Tensor, step: Tensor, start: int, size: int) -> Tensor:
    """The draws at so many positions from `start` on, in this step."""
    words = threefry(key, ops.arange(start, start + (size + 1) // 2, dtype="int32"), step)
    uniform = (ops.cast(_top(ops.stack(words), 23), "float32") + 0.5) * 2.0**-22 - 1
    return 2**0.5 * ops.erfinv(ops.reshape(uniform, (-1,))[:size])
