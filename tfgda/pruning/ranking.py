"""Prunes the weights that score lowest, over all layers together."""

import warnings
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np

from tfgda.errors import InputError, check_choice, check_count, check_number, some
from tfgda.pruning import masks, scores

_METHODS = ("magnitude", "random", "snip", "grasp", "synflow")
_SYNFLOW_ROUNDS = 100
Masks = list[np.ndarray]


def check_sparsity(model: keras.Model, sparsity: float) -> None:
    now = masks.sparsity(model)
    total = sum(mask.size for mask in masks.get_masks(model))
    if check_number("sparsity", sparsity) >= 1 or sparsity < now - 1 / total:
        raise InputError(
            f"sparsity is the share to prune, from the model's {now:.3g} to below 1; "
            f"got {sparsity}."
        )


def keep_best(values: Sequence[np.ndarray], before: Masks, sparsity: float) -> Masks:
    flat, alive = (np.concatenate([np.ravel(one) for one in part]) for part in (values, before))
    if not np.isfinite(flat[alive]).all():
        raise InputError(
            "Some scores are not finite, as SynFlow's overflow in a network as deep as ResNet-50. "
            "Check the weights, or use another method."
        )
    if not flat[alive].any():
        raise InputError("All scores are 0, as under a head of zeros. Train a few steps first.")
    count = min(max(1, round((1 - sparsity) * flat.size)), alive.sum())
    kept = np.zeros(flat.size, bool)
    kept[np.argpartition(np.where(alive, -flat, np.inf), count - 1)[:count]] = True
    pieces = np.split(kept, np.cumsum([mask.size for mask in before])[:-1])
    return [piece.reshape(mask.shape) for piece, mask in zip(pieces, before, strict=True)]


def by_magnitude(model: keras.Model, sparsity: float) -> Masks:
    magnitudes = [abs(layer.kernel.numpy()) for layer in masks.prunable_layers(model)]
    return keep_best(magnitudes, masks.get_masks(model), sparsity)


def prune(
    model: keras.Model, sparsity: float, method: str = "magnitude", batch: Any = None, seed: int = 0
) -> None:
    """Fixes at zero the least important weights of the trainable Dense and Conv kernels.

    >>> model = keras.Sequential([keras.Input((10,)), keras.layers.Dense(10)])
    >>> prune(model, 0.8)
    >>> int(np.count_nonzero(model.get_weights()[0]))
    20

    Args:
        model: built, and for "snip" and "grasp" compiled. Weights that are pruned stay so.
        sparsity: the share of those weights that is pruned afterwards.
        method: "magnitude", "random", "snip", "grasp" or "synflow".
        batch: `(x, y)` or `(x, y, sample_weight)`, for "snip" and "grasp".
        seed: for "random".
    """
    check_sparsity(model, sparsity)
    needs_data = check_choice("method", method, _METHODS) in ("snip", "grasp")
    if needs_data and not (model.compiled and isinstance(batch, tuple | list)):
        raise InputError(f"{method} needs a compiled model and batch=(x, y).")
    if batch is not None and not needs_data:
        raise InputError(f"batch has no effect on {method}. Drop it.")
    found, kept = masks.prunable_layers(model), masks.get_masks(model)
    if method == "magnitude":
        kept = by_magnitude(model, sparsity)
    elif method == "random":
        rng = np.random.default_rng(check_count("seed", seed, 0))
        kept = keep_best([rng.random(mask.shape) for mask in kept], kept, sparsity)
    elif needs_data:
        values = getattr(scores, method)(model, [layer.kernel for layer in found], batch)
        kept = keep_best(values, kept, sparsity)
    else:
        if not getattr(model, "inputs", None):
            raise InputError(
                "synflow needs a Sequential or Functional model, for its input's shape."
            )
        # In many small steps, which is what keeps it from emptying a layer.
        for left in np.geomspace(1 - masks.sparsity(model), 1 - sparsity, _SYNFLOW_ROUNDS + 1)[1:]:
            kept = keep_best(scores.synflow(model, found, kept), kept, 1 - left)
    masks.set_masks(model, kept)
    if emptied := [layer.name for layer, mask in zip(found, kept, strict=True) if not mask.any()]:
        warnings.warn(f"No weight of {some(emptied)} is left. Prune less.", stacklevel=2)
