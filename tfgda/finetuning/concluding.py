"""The end of a trial: calibrates its model, saves it, and scores it on the test set."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from tfgda import exporting, plots, saving
from tfgda.finetuning.clock import Clock
from tfgda.finetuning.task import Task
from tfgda.swapping import rewinder
from tfgda.transfer import passes
from tfgda.transfer.model import AdaptedModel

#: Loading libraries aside, about what saving and drawing take.
LAST_SECONDS = 4.0


@contextlib.contextmanager
def _rescaled(model: AdaptedModel, factor: float, offset: float) -> Iterator[None]:
    rewind = rewinder(model.head.weights)
    kernel, bias = model.head.get_weights()
    model.head.set_weights([factor * kernel, factor * bias + offset])
    try:
        yield
    finally:
        rewind()


def save(model: AdaptedModel, task: Task, folder: Path, calibration: float) -> None:
    """The head takes in the `calibration`, and a quantity's unit."""
    options, targets = task.options, task.targets
    columns = {n: getattr(options, f"{n}_column") for n in ("text", "image", "label", "group")}
    # Balanced batches weight each class by one over its size.
    weights = None if targets.class_weights is None else targets.class_weights.tolist()
    exporting.discard(folder)
    with _rescaled(model, calibration * targets.scale, targets.mean):
        saving.save_model(
            model.uncompiled(),
            folder / "model.keras",
            targets.names,
            None if task.has_texts else task.sample.x,
            pixel_range=task.pixel_range,
            class_weights=weights,
            roles={role: name for role, name in columns.items() if name},
        )
        if options.lora:
            model.save_adapters(folder / "adapters.npz")


def test(scorer: Any, task: Task, folder: Path, calibration: float, clock: Clock) -> dict[str, Any]:
    """On the whole test set, or on as large a sample as the `clock` allows."""
    test, targets, pieces = task.splits.test, task.targets, []
    for piece in passes.in_pieces(scorer, test.x):
        pieces.append(piece)
        # Half of the tenth by which a limit may be missed, rather than a score of only a sample.
        if clock.left < 1 - 0.05 * clock.spent:
            break
    rows, outputs = map(np.concatenate, zip(*pieces, strict=True))
    y, outputs = test.y[rows], calibration * outputs
    if targets.task == "multiclass":
        plots.confusion(y, outputs.argmax(axis=1), targets.names, folder / "confusion.png")
    scores = {f"test_{name}": score for name, score in targets.scores(outputs, y).items()}
    return scores | ({"test_examples": len(y)} if len(y) < len(test.y) else {})
