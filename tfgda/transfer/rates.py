"""Finds FAST's two learning rates from a short probe."""

import dataclasses
import math
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras
import numpy as np

from tfgda import keras_internals
from tfgda.data import Batches
from tfgda.errors import InputError, check_count
from tfgda.optimizers import FAST
from tfgda.optimizers.groups import RESNET_RATE, usual_backbone_rate
from tfgda.swapping import rewinder
from tfgda.transfer import tasks
from tfgda.transfer.halves import halves
from tfgda.transfer.model import AdaptedModel, adapted

_FEWEST_EXAMPLES = 8
_MOST_EXAMPLES, _MOST_HELD_OUT = 4096, 256
_MOST_HEAD_STEPS, _MOST_BACKBONE_STEPS = 500, 50
# Rates lie on a ladder around a usual rate, with two rungs to a factor of ten.
_RUNG, _LOWEST, _HIGHEST, _USUAL = 10**0.5, -8, 4, 1e-2
# On easy classes the loss falls at ever higher rates. A smaller share of the first loss is no gain.
_TOLERANCE = 0.005


@dataclasses.dataclass(frozen=True)
class Rates:
    """What `find_rates` found.

    Attributes:
        head: the head's learning rate.
        backbone: the backbone's; 0 if it is frozen.
        losses: for "head" and "backbone", the held-out loss of each rate that was tried.
        cost: the work of the probe, in training steps of the whole model.
    """

    head: float
    backbone: float
    losses: dict[str, dict[float, float]] = dataclasses.field(repr=False)
    cost: float = dataclasses.field(repr=False)

    def plot(self, path: str | os.PathLike[str] | None = None) -> Any:
        """Returns a Matplotlib figure of the losses, and writes it to any `path`."""
        from tfgda.plots import rates  # Matplotlib is slow to import

        chosen = {"head": self.head, "backbone": self.backbone}
        return rates.losses_by_rate(self.losses, chosen, None if path is None else Path(path))


def _search(
    loss_at: Callable[[float], float], start: float, reach: int, tolerance: float
) -> tuple[float, dict[float, float]]:
    """Walks the ladder until no rate within `reach` is better by more than the `tolerance`."""
    losses: dict[int, float] = {}
    best, centre = 0, None
    while best != centre:
        centre = best
        for rung in range(max(centre - reach, _LOWEST), min(centre + reach, _HIGHEST) + 1):
            if rung not in losses:
                loss = loss_at(start * _RUNG**rung)
                losses[rung] = loss if math.isfinite(loss) else math.inf
        lowest = min(losses.values())
        good = [rung for rung, loss in losses.items() if loss <= lowest + tolerance]
        best = min(good, key=lambda rung: (abs(rung), rung)) if lowest < math.inf else min(losses)
    if losses[best] == math.inf:
        raise InputError("The loss is not finite at any rate. Check the data and its labels.")
    below, above = (losses.get(best + side, math.inf) - losses[best] for side in (-1, 1))
    # To the bottom of the parabola through the three.
    is_dip = min(below, above) > 0 and below + above < math.inf
    shift = (below - above) / (below + above) / 2 if is_dip else 0.0
    tried = {start * _RUNG**rung: losses[rung] for rung in sorted(losses)}
    return float(f"{start * _RUNG ** (best + shift):.2g}"), tried


class _Trials:
    """Trains one compiled model again and again from the same start."""

    def __init__(self, model: keras.Model, optimizer: Any, loss: Any, **options: Any) -> None:
        model.compile(optimizer, loss, metrics=[], **options)
        model.optimizer.build(model.trainable_variables)
        self.model, self.optimizer = model, optimizer
        self.restart = rewinder([*model.variables, *model.optimizer.variables])


class _Probe:
    def __init__(
        self, model: AdaptedModel, data: Batches, steps: int, optimizer: Any, seed: int
    ) -> None:
        self._model, self._steps, self._optimizer = model, steps, optimizer
        self._x, self._y = data.x, np.asarray(data.y)
        self._loss = tasks.loss_for(model.task, model.loss if model.compiled else None)
        self._rng = np.random.default_rng(seed)
        rows = self._rng.permutation(len(data.x))
        held = min(len(rows) // 4, _MOST_HELD_OUT)
        self._held = rows[:held]
        self._rows = rows[held:][: min(steps * data.batch_size, _MOST_EXAMPLES)]
        self._batch_size = min(data.batch_size, len(self._rows))
        self.cost = self._tolerance = 0.0

    def _order(self, steps: int) -> np.ndarray:
        """Positions among the probe's rows, a line for each step."""
        count = steps * self._batch_size
        passes = [
            self._rng.permutation(len(self._rows)) for _ in range(-(-count // len(self._rows)))
        ]
        return np.concatenate(passes)[:count].reshape(steps, -1)

    def _predict(self, model: keras.Model, rows: np.ndarray) -> np.ndarray:
        # Always full batches, so that one program serves. A pass is a third of a step's work.
        batches = np.resize(rows, (-(-len(rows) // self._batch_size), self._batch_size))
        self.cost += len(batches) / 3
        return np.concatenate([model.predict_on_batch(self._x[b]) for b in batches])[: len(rows)]

    def _held_out_loss(self, outputs: Any) -> float:
        return float(np.mean(keras.losses.get(self._loss)(self._y[self._held], outputs)))

    def _fresh(self, rate: float) -> Any:
        return keras_internals.fresh_copy(self._optimizer, rate, self._model.weights)

    def head(self) -> tuple[float, dict[float, float]]:
        """Features are computed once, so each rate can afford a run of the full length."""
        extractor, top = halves(self._model)
        features, held = (self._predict(extractor, rows) for rows in (self._rows, self._held))
        order = self._order(min(self._steps, _MOST_HEAD_STEPS))
        labels, trials = self._y[self._rows], _Trials(top, self._fresh(1.0), self._loss)

        def loss_at(rate: float) -> float:
            trials.restart()
            trials.optimizer.learning_rate = rate
            for batch in order:
                top.train_on_batch(features[batch], labels[batch])
            return self._held_out_loss(top.predict_on_batch(held))

        first = self._held_out_loss(top.predict_on_batch(held))
        self._tolerance = _TOLERANCE * abs(first) if math.isfinite(first) else 0.0
        found = _search(loss_at, _USUAL, 2, self._tolerance)
        trials.restart()
        return found

    def backbone(self, head_rate: float) -> tuple[float, dict[float, float]]:
        model = self._model.uncompiled()
        order = self._rows[self._order(min(math.ceil(self._steps / 4), _MOST_BACKBONE_STEPS))]
        trials = _Trials(model, FAST(model, self._fresh(head_rate), self._fresh(1.0)), self._loss)

        def loss_at(rate: float) -> float:
            trials.restart()
            trials.optimizer.backbone.learning_rate = rate
            for batch in order:
                model.train_on_batch(self._x[batch], self._y[batch])
            self.cost += len(order)
            return self._held_out_loss(self._predict(model, self._held))

        # Not from so high that all rates nearby wreck the features alike.
        start = min(head_rate, _USUAL) / 30 * usual_backbone_rate(model) / RESNET_RATE
        return _search(loss_at, start, 1, self._tolerance)


def find_rates(
    model: AdaptedModel,
    x: Any,
    y: Any,
    *,
    steps: int = 200,
    batch_size: int = 32,
    optimizer: keras.optimizers.Optimizer | str = "adam",
    seed: int = 0,
) -> Rates:
    """Learning rates for `FAST`. The model, its optimizer and its random state stay as they were.

    Args:
        model: one of `adapt`. If it is compiled, the probe uses its loss.
        x: training examples: an array, or the images of `load_images`. The probe holds out some.
        y: their labels.
        steps: the length of the run that the rates are for.
        batch_size: that run's.
        optimizer: the kind that the run uses, with its settings. Its own rate is ignored.
        seed: decides the probe's examples.
    """
    model, data = adapted(model, "find_rates"), Batches(x, np.asarray(y), batch_size)
    if len(x) < _FEWEST_EXAMPLES:
        raise InputError(
            f"Finding rates takes {_FEWEST_EXAMPLES} examples or more. Set them by hand."
        )
    if isinstance(optimizer := keras.optimizers.get(optimizer), FAST):
        raise InputError("optimizer must be a plain one, such as keras.optimizers.Adam().")
    probe = _Probe(
        model, data, check_count("steps", steps), optimizer, check_count("seed", seed, 0)
    )
    rewind = rewinder(model.variables)
    try:
        losses, backbone = {}, 0.0
        head, losses["head"] = probe.head()
        if model._backbone_parameters():
            backbone, losses["backbone"] = probe.backbone(head)
    finally:
        rewind()
    return Rates(head, backbone, losses, probe.cost)
