"""Tries on a few of the clients' rows whether a padded batch gives what the short one does."""

import contextlib
import functools
from collections.abc import Iterable
from typing import Any

import keras
import numpy as np
from keras import ops

from federated import runtime, trees
from federated.population import examples
from federated.population.examples import Examples
from federated.training import compatibility, padding
from federated.training.batches import Batch
from federated.training.model import ModelWeights, StatelessModel
from federated.trees import Tree
from federated.weights import Tensor
from tfgda import keras_internals
from tfgda.layers import MirrorAndShift
from tfgda.swapping import swapped

_REAL, _PADDED = 3, 6
_CANDIDATES = 8  # rows of each client


def _rows(clients: Iterable[Examples], form: Examples) -> Examples | None:
    """Rows with unlike inputs, since equal ones could hide that the model mixes them."""
    found: dict[bytes, Examples] = {}
    for own in filter(examples.count, clients):
        for row in np.linspace(0, examples.count(own) - 1, _CANDIDATES).astype(int):
            one = examples.take(own, [row])
            found.setdefault(b"".join(array.tobytes() for array in trees.leaves(one.x)), one)
        if len(found) >= _PADDED:
            break
    if len(found) < 2:
        return None
    *real, last = list(found.values())[:_PADDED]
    chosen = [real[at % len(real)] for at in range(_PADDED - 1)]
    return examples.concatenate([*chosen, last], form, _PADDED)


def _lively(model: StatelessModel) -> ModelWeights:
    """A head that starts at zero would hide all that happens below it."""
    rng = np.random.default_rng(0)

    def varied(tensor: Tensor) -> np.ndarray:
        array = np.asarray(tensor)
        is_flat = array.size and (array == array.flat[0]).all()
        return (array + rng.normal(0, 0.1, array.shape)).astype(array.dtype) if is_flat else array

    weights = model.read()
    return weights._replace(trainable=weights.trainable.map(varied))


def _results(model: StatelessModel, weights: ModelWeights, batch: Batch) -> Tree:
    """Of a step, with metrics over that batch and a shorter one, whose shares must be right."""
    loss, y_pred, scope = model.step(weights, model.empty_metrics(), batch, ops.array(0, "int32"))
    masks = contextlib.ExitStack()
    if batch.mask is None:
        again, outputs = trees.map_leaves(lambda tensor: tensor[:2], (batch, y_pred))
        for short, whole in zip(*map(trees.leaves, (outputs, y_pred)), strict=True):
            if (mask := keras_internals.mask_of(whole)) is not None:
                masks.enter_context(keras_internals.with_mask(short, mask[:2]))
    else:
        again, outputs = batch._replace(mask=ops.cast(ops.arange(_PADDED) < 2, "float32")), y_pred
    with scope, masks, compatibility.tolerating_hidden_labels(model.keras_model):
        padding.loss_and_metrics(model.keras_model, again, outputs, training=True)
    statistics, metrics = model.state_in(scope)
    real = [output[:_REAL] for output in keras.tree.flatten(y_pred)]
    return loss, real, statistics, model.metric_results(metrics)


def _both(model: StatelessModel, structure: Any, *leaves: Tensor) -> list[Tensor]:
    weights, rows = structure.unflatten(leaves)
    whole = Batch(rows.x, rows.y, rows.sample_weight, None)
    short = trees.map_leaves(lambda tensor: tensor[:_REAL], whole)
    padded = whole._replace(mask=ops.cast(ops.arange(_PADDED) < _REAL, "float32"))
    return trees.leaves([_results(model, weights, batch) for batch in (short, padded)])


def _agree(short: Tensor, padded: Tensor, tolerance: float) -> bool:
    short, padded = np.asarray(short, "float64"), np.asarray(padded, "float64")
    allowed = tolerance * np.abs(short).max(initial=0) + 1e-7
    return short.shape == padded.shape and bool((np.abs(short - padded) <= allowed).all())


def passes(model: StatelessModel, clients: Iterable[Examples], form: Examples) -> bool:
    """Whether outputs, loss, statistics and metrics are the same both ways."""
    rows = _rows(clients, form)
    return rows is not None and runtime.remembered(lambda: _tried(model, rows), model, rows)


def _tried(model: StatelessModel, rows: Examples) -> bool:
    roots = filter(None, (model.keras_model, model.augmentation))
    layers = [layer for root in roots for layer in keras_internals.all_layers(root)]
    # Each half pads the other, so that whichever holds a batch's maximum is padding once.
    weights, turned = _lively(model), examples.take(rows, np.roll(range(_PADDED), _REAL))
    (leaves, structure), others = trees.flatten((weights, rows)), trees.leaves((weights, turned))
    with contextlib.ExitStack() as undo:
        # It keeps rows apart, but its draws for a row depend on the size of the batch.
        for layer in (layer for layer in layers if type(layer) is MirrorAndShift):
            idle = functools.partial(lambda call, x, **_: call(x), layer.call)
            undo.enter_context(swapped(layer, "call", idle))
        try:
            trials = runtime.run_briefly(
                functools.partial(_both, model, structure), [leaves, others]
            )
        except Exception:  # such as a metric that takes no row weights; backends differ in kinds
            # A model that takes batches of one size alone has no short step to compare with.
            return model.fixed_batch_size
    halves = any(layer.compute_dtype in ("float16", "bfloat16") for layer in layers)
    half = len(trials[0]) // 2
    pairs = (pair for own in trials for pair in zip(own[:half], own[half:], strict=True))
    return all(_agree(*pair, 2e-2 if halves else 1e-4) for pair in pairs)
