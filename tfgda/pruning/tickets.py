"""Methods that train a model several times from one state (Frankle et al., 2019 and 2020)."""

from collections.abc import Callable
from typing import Any, NamedTuple

import keras
import numpy as np

from tfgda.errors import InputError, check_count
from tfgda.pruning import masks, ranking
from tfgda.swapping import rewinder


def _rewinder(model: keras.Model) -> Callable[[], None]:
    """What puts the weights and the optimizer back as they are now."""
    if not model.compiled:
        raise InputError("Compile the model first, so that its optimizer can be rewound too.")
    optimizer = model.optimizer
    if not optimizer.built:
        optimizer.build(model.trainable_variables)
    return rewinder([*model.weights, *optimizer.variables])


def find_ticket(
    model: keras.Model, train: Callable[[keras.Model], Any], sparsity: float, rounds: int = 7
) -> None:
    """Iterative magnitude pruning: trains, prunes the smallest weights and rewinds, repeatedly.

    The model ends pruned, and otherwise as it is now. To rewind to an early step of training and
    not to the start, take those steps first.

    Args:
        model: compiled.
        train: trains the model that it is given, by `fit` or in a new `Simulation`.
        sparsity: the share to prune in the end.
        rounds: each of which prunes the same share of what is left.
    """
    ranking.check_sparsity(model, sparsity)
    levels = np.geomspace(
        1 - masks.sparsity(model), 1 - sparsity, check_count("rounds", rounds) + 1
    )
    rewind = _rewinder(model)
    for left in levels[1:]:
        train(model)
        kept = ranking.by_magnitude(model, 1 - left)
        rewind()
        masks.set_masks(model, kept)


class Instability(NamedTuple):
    """What `instability` found."""

    barrier: float  # the highest error on the line, less the mean of its ends'
    errors: np.ndarray  # at even steps along it


def instability(
    model: keras.Model,
    train: Callable[[keras.Model, int], Any],
    data: tuple[Any, Any],
    points: int = 11,
) -> Instability:
    """Trains twice from the model's state, and scores the line between the two results.

    The error is one minus the accuracy, or the loss if the model reports no accuracy. The model
    is left as it is.

    Args:
        model: compiled.
        train: takes the model and a seed, 0 or 1, which should decide the order of the batches.
        data: `(x, y)` to score on.
        points: on the line, with its ends.
    """
    shares = np.linspace(0, 1, check_count("points", points, 3))
    rewind, ends, errors = _rewinder(model), [], []
    try:
        for seed in range(2):
            rewind()
            train(model, seed)
            ends.append(model.get_weights())
        for share in shares:
            model.set_weights([a + share * (b - a) for a, b in zip(*ends, strict=True)])
            scores = model.evaluate(*data, batch_size=256, verbose=0, return_dict=True)
            accuracy = next((v for name, v in scores.items() if name.endswith("accuracy")), None)
            errors.append(scores["loss"] if accuracy is None else 1 - accuracy)
    finally:
        rewind()
    return Instability(max(errors) - (errors[0] + errors[-1]) / 2, np.array(errors))
