"""A local step's gradient under row privacy: each example's is clipped, and their sum is noised."""

import contextlib
import functools
import itertools
import math
from typing import Any, NamedTuple

import federated_language as fl
import keras
import numpy as np
from keras import layers, ops

from federated import runtime, trees
from federated.population.population import ClientData
from federated.training import batches, compatibility, noise, padding
from federated.training.batches import Batch
from federated.training.model import ModelWeights, StatelessModel
from federated.weights import Tensor, Weights
from tfgda import keras_internals, survival
from tfgda.swapping import swapped

_BYTES_AT_ONCE = 2**26  # of the examples' own gradients
_BY_ROW = (
    *(layers.InputLayer, layers.Dense, layers.Flatten, layers.Reshape, layers.Rescaling),
    *(layers.Normalization, layers.Dropout, layers.Activation, layers.ReLU, layers.Add),
)


class Secrets(NamedTuple):
    """What one client, and no one else, knows of its round."""

    rows: Any  # those of all its batches, one after another, and then padding
    starts: Any  # of each batch among those
    key: Any  # two int32s for the noise, and one for dropout
    clip: Any
    multiplier: Any
    expected: Any  # the mean size of a batch


SECRETS_TYPE = Secrets._make(
    [fl.TensorType(np.int32, (length,)) for length in (None, None, 3)]
    + [fl.TensorType(np.float32)] * 3
)


def _factors(squares: Any, real: Any, clip: Tensor) -> Tensor:
    """For each example. One whose gradient is not finite counts as none."""
    factors = clip / ops.maximum(ops.sqrt(squares), clip)
    return ops.where(ops.logical_and(real > 0, ops.isfinite(squares)), factors, 0.0)


def _scaled(rows: Tensor, factors: Tensor) -> Tensor:
    factors = factors[(slice(None), *[None] * (len(rows.shape) - 1))]
    return ops.where(factors > 0, ops.cast(rows, "float32") * factors, 0.0)


def _squares(rows: Tensor) -> Tensor:
    return ops.sum(ops.square(ops.cast(rows, "float32")), tuple(range(1, len(rows.shape))))


def _dense_layers(model: StatelessModel) -> list[Any]:
    """Those that train, if they are all that does and no row can touch another's loss."""
    whole = model.keras_model
    inner = [one for one in keras_internals.all_layers(whole) if not isinstance(one, keras.Model)]
    graphs = (one for one in keras_internals.all_layers(whole) if isinstance(one, keras.Model))
    dense = [one for one in inner if one.trainable_weights]
    is_plain = (
        all(type(one) in _BY_ROW and one.activity_regularizer is None for one in inner)
        and all(type(one).__module__.startswith("keras.") for one in graphs)
        and all(one.lora_rank is None and one.compute_dtype == "float32" for one in dense)
        and not any(weight.regularizer for weight in whole.weights)
        and not (model.precision or model.augmentation)
    )
    for loss in compatibility.losses_of(whole):
        config = compatibility.loss_config(loss)
        is_plain &= loss is survival.loss or padding.is_by_row(loss)
        is_plain &= config.get("reduction", "sum_over_batch_size") == "sum_over_batch_size"
        is_plain &= config.get("ignore_class") is None
    return dense if is_plain else []


class PrivateSteps:
    """Examples go through in chunks, of which nearly all batches need only one."""

    def __init__(self, model: StatelessModel, batch_size: int) -> None:
        self._model, self._dense = model, _dense_layers(model)
        self._chunk = math.ceil(batch_size + 1.5 * math.sqrt(batch_size))
        if not self._dense:
            fitting = _BYTES_AT_ONCE // (4 * model.variables.trainable.size)
            every = keras_internals.all_layers(model.keras_model)
            # XLA cannot compile TensorFlow's vectorized loops.
            if any(isinstance(one, layers.RNN) for one in every) and runtime.backend.name != "jax":
                fitting = 1
            self._chunk = int(np.clip(fitting, 1, math.ceil(self._chunk / 2)))

    def _loss(self, weights: ModelWeights, batch: Batch, key: Tensor) -> Tensor:
        return self._model.step(weights, self._model.empty_metrics(), batch, key)[0]

    def _one_by_one(
        self, weights: ModelWeights, batch: Batch, key: Tensor, clip: Tensor
    ) -> Weights:
        """For any model: each example is a batch of its own."""

        def gradient(example: Batch, own_key: Tensor) -> Weights:
            alone = trees.map_leaves(lambda tensor: tensor[None], example)
            return runtime.value_and_grad(
                lambda at: (self._loss(weights._replace(trainable=at), alone, own_key), ()),
                weights.trainable,
            )[1]

        keys = batches.mix(key, ops.arange(self._chunk, dtype="int32"))
        examples = batch._replace(mask=None), keys
        if self._chunk == 1:
            each = gradient(*trees.map_leaves(lambda rows: rows[0], examples)).map(
                lambda t: t[None]
            )
        else:
            each = runtime.vectorize(gradient)(*examples)
        factors = _factors(sum(map(_squares, each.tensors)), batch.mask, clip)
        return each.map(lambda rows: ops.sum(_scaled(rows, factors), axis=0))

    def _of_dense(
        self, weights: ModelWeights, batch: Batch, key: Tensor, clip: Tensor
    ) -> Weights | None:
        """An example's gradient of a kernel is an outer product, so its norm is a product of two.

        None if a layer turns out to see an example more than once.
        """
        seen: list[list[Tensor]] = []

        def call(at: int, shift: Any, x: Tensor, **_: Any) -> Tensor:
            seen[at].append(x)
            layer = self._dense[at]
            sums = ops.matmul(x, layer.kernel) + shift
            return layer.activation(sums + layer.bias if layer.use_bias else sums)

        def loss(shifts: Weights) -> tuple[Tensor, Any]:
            seen[:] = [[] for _ in self._dense]
            with contextlib.ExitStack() as undo:
                for at, pair in enumerate(zip(self._dense, shifts.tensors, strict=True)):
                    undo.enter_context(
                        swapped(pair[0], "call", functools.partial(call, at, pair[1]))
                    )
                return self._chunk * self._loss(weights, batch._replace(mask=None), key), list(seen)

        # Only for the shapes; the compiler drops it.
        loss(Weights(ops.zeros(()) for _ in self._dense))
        if any([tuple(x.shape[:-1]) for x in own] != [(self._chunk,)] for own in seen):
            return None
        zeros = Weights(ops.zeros((self._chunk, one.units), "float32") for one in self._dense)
        (_, inputs), slopes = runtime.value_and_grad(loss, zeros)
        parts = [(d, x, g) for d, (x,), g in zip(self._dense, inputs, slopes.tensors, strict=True)]
        squares = sum((_squares(x) + float(d.use_bias)) * _squares(g) for d, x, g in parts)
        factors, sums = _factors(squares, batch.mask, clip), {}
        for layer, x, slope in parts:
            clipped, x = _scaled(slope, factors), _scaled(x, ops.sign(factors))
            sums[id(layer.kernel)] = ops.matmul(ops.transpose(x), clipped)
            sums[id(layer.bias)] = ops.sum(clipped, axis=0)
        return self._model.variables.trainable.map(lambda variable: sums[id(variable)])

    def gradient(
        self, weights: ModelWeights, data: ClientData, secrets: Secrets, index: Tensor
    ) -> Weights:
        """Of all trainable weights, in step number `index`."""
        start, end = (ops.take(secrets.starts, index + one) for one in (0, 1))

        def clipped_sum(first: Tensor) -> Weights:
            at = first + ops.arange(self._chunk, dtype="int32")
            rows = ops.take(secrets.rows, ops.minimum(at, ops.maximum(end - 1, 0)))
            # Secret, since which dropout a row gets depends on who else is in the batch.
            key = batches.mix(batches.mix(secrets.key[2], index), first)
            given = weights, batches.gather(data, rows, at < end), key, secrets.clip
            return (self._dense and self._of_dense(*given)) or self._one_by_one(*given)

        def add(carry: tuple[Tensor, Weights]) -> tuple[Tensor, Weights]:
            return carry[0] + self._chunk, carry[1] + clipped_sum(carry[0])

        shapes = [tensor.shape for tensor in weights.trainable.tensors]
        starts = itertools.accumulate(map(math.prod, shapes), initial=0)
        draws = Weights(
            ops.reshape(noise.normal(secrets.key, index, at, math.prod(shape)), shape)
            for at, shape in zip(starts, shapes, strict=False)
        )
        first = start, draws * (secrets.multiplier * secrets.clip)
        # Over a fixed size, since the batch's own is a secret.
        mean = runtime.loop(lambda carry: carry[0] < end, add, first)[1] / secrets.expected
        return trees.map_leaves(lambda own, old: ops.cast(own, old.dtype), mean, weights.trainable)
