"""Masks from each method, all trained alike and scored at their best epoch by validation."""

import collections
from collections.abc import Iterator
from typing import Any

import keras
import numpy as np

from federated.reproducing.studies import Outcome, Request, charts, images
from tfgda import pruning
from tfgda.reports import figures

#: The shares of weights that are left, and the rounds of iterative pruning from the one before.
_LEVELS = {0.2: 4, 0.05: 2, 0.02: 1}
_EPOCHS, _FULL_EPOCHS, _BATCH_SIZE, _RATE, _SCORING_ROWS = 12, 40, 256, 2e-3, 1024
_DENSE, _TICKET = "dense", "ticket"


class _Trainer:
    def __init__(self, data: images.Images, epochs: int, seed: int) -> None:
        self._data, self._epochs, self._seed = data, epochs, seed

    def network(self, other_start: bool = False) -> keras.Model:
        model = self._data.network(self._seed + 10_000 * other_start)
        images.compile_(model, keras.optimizers.Adam(_RATE))
        return model

    def fit(
        self, model: keras.Model, *callbacks: Any, first_epoch: int = 0, order: int = 0
    ) -> None:
        keras.utils.set_random_seed(2 * self._seed + order)
        options = {"initial_epoch": first_epoch, "callbacks": list(callbacks), "verbose": 0}
        model.fit(*self._data.train, _BATCH_SIZE, self._epochs, **options)

    def score(self, model: keras.Model, first_epoch: int = 0) -> float:
        """It leaves the model at its last epoch."""
        data, scores = self._data, []

        def note(*_: Any) -> None:
            scores.append([images.accuracy(model, one) for one in (data.validation, data.test)])

        self.fit(model, keras.callbacks.LambdaCallback(on_epoch_end=note), first_epoch=first_epoch)
        return max(scores, key=lambda pair: pair[0])[1]


def _scores(
    trainer: _Trainer, data: images.Images, seed: int
) -> Iterator[tuple[str, float, float]]:
    """The method, the share of weights left, and the test accuracy."""
    model, seen, tickets = trainer.network(), {}, {}

    def train(own: keras.Model) -> None:
        seen[round(1 - pruning.sparsity(own), 2)] = trainer.score(own)

    for left, rounds in _LEVELS.items():
        pruning.find_ticket(model, train, 1 - left, rounds)
        tickets[left] = pruning.get_masks(model)
    train(model)
    yield _DENSE, 1, seen[1]
    batch = tuple(part[:_SCORING_ROWS] for part in data.train)
    for left, masks in tickets.items():
        yield _TICKET, left, seen[left]
        pruning.set_masks(model := trainer.network(other_start=True), masks)
        yield "its mask, a new start", left, trainer.score(model)
        trainer.fit(model := trainer.network(), bird := pruning.EarlyBird(1 - left, patience=1))
        # Its search counts among its epochs, unless that took them all.
        yield "Early-Bird", left, trainer.score(model, bird.settled_epoch or 0)
        for name in ("SNIP", "GraSP", "SynFlow", "random"):
            rows = batch if name in ("SNIP", "GraSP") else None
            pruning.prune(model := trainer.network(), 1 - left, name.lower(), rows, seed)
            yield name, left, trainer.score(model)


def _barrier(trainer: _Trainer, data: images.Images) -> float:
    def train(model: keras.Model, order: int) -> None:
        trainer.fit(model, order=order)

    return pruning.instability(trainer.network(), train, data.test).barrier


def run(request: Request) -> Outcome:
    data, epochs = images.Images(request.data), _FULL_EPOCHS if request.is_full else _EPOCHS
    scores: dict[str, dict[float, list[float]]] = collections.defaultdict(dict)
    barriers = []
    for seed in range(request.seeds):
        print(f"seed {seed + 1}/{request.seeds}", flush=True)
        trainer = _Trainer(data, epochs, seed)
        for name, left, score in _scores(trainer, data, seed):
            scores[name].setdefault(left, []).append(score)
        barriers.append(_barrier(trainer, data))
    scores[_DENSE] = dict.fromkeys(_LEVELS, scores[_DENSE][1])
    cells, rows = [["mask", *(f"{left:.0%} left" for left in _LEVELS)]], []
    for name, levels in scores.items():
        own = {left: figures.estimate("test_accuracy", values) for left, values in levels.items()}
        rows += [{"mask": name, "left": left, **row} for left, row in own.items()]
        cells.append([name, *(figures.percent(row, "test_accuracy") for row in own.values())])
    lines = {n: {left: float(np.mean(v)) for left, v in own.items()} for n, own in scores.items()}
    charts.accuracies(lines, list(_LEVELS), "weights left", request.output_dir / "sparsity.png")
    method = (
        f"The MLP, with Adam at {_RATE} for {epochs} epochs; nothing is tuned. Tickets come from "
        f"{sum(_LEVELS.values())} rounds of magnitude pruning, rewound to the start. Between two "
        "dense runs from one start with other orders of batches, the test error rises by "
        f"{100 * np.mean(barriers):.1f} points."
    )
    return Outcome(method, cells, rows)
