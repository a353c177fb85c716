"""`Dense` and `EinsumDense` as products of matrices, with any LoRA adapter beside the kernel.

Keras adds the adapter to the kernel, and so needs the gradient of the whole frozen kernel.
"""

import math
import re
from typing import Any

import keras
from keras import ops

from tfgda import keras_internals
from tfgda.forms import products

Tensor = Any


def summed_axes(layer: Any) -> int:
    """How many of the input's last axes meet the kernel's first. 0 if `call` cannot stand in."""
    kinds = keras.layers.Dense, keras.layers.EinsumDense
    if type(layer) not in kinds or layer.quantization_mode:
        return 0
    equation = getattr(layer, "equation", "...a,ab->...b")
    found = re.fullmatch(r"([.\w]+?)(\w+),\2(\w+)->\1\3", equation)
    return len(found[2]) if found else 0


def call(layer: Any, inputs: Tensor, training: bool | None = None) -> Tensor:
    """As the layer's method of this name."""
    kernel, axes = keras_internals.kernel_without_adapter(layer), summed_axes(layer)
    depth = math.prod(kernel.shape[:axes])
    rows = ops.reshape(inputs, (-1, depth))
    y = products.matmul(rows, ops.reshape(kernel, (depth, -1)))
    if layer.lora_enabled:
        down = ops.matmul(rows, ops.reshape(layer.lora_kernel_a, (depth, -1)))
        up = ops.matmul(ops.reshape(down, (-1, layer.lora_rank)), layer.lora_kernel_b)
        y += layer.lora_alpha / layer.lora_rank * ops.reshape(up, (-1, y.shape[-1]))
    y = ops.reshape(y, (-1, *inputs.shape[1:-axes], *kernel.shape[axes:]))
    y = y if layer.bias is None else y + layer.bias
    return y if layer.activation is None else layer.activation(y)
