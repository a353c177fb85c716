"""Fine-tunes ResNet-18 on CIFAR, for the accuracy figures of docs/evidence/fine-tuning.md.

python benchmarks/transfer/accuracy.py batch_norm|inference|first_steps cifar10.npz
python benchmarks/transfer/accuracy.py fast cifar100.npz
"""

import functools
import itertools
import sys
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np

import tfgda
from tfgda.data import Dataset, Split, StratifiedBatches
from tfgda.initializers import HEADS
from tfgda.intervals import mean_and_margin

PRESET = "hf://timm/resnet18.a1_in1k"
BATCH_NORM = ("train", "frozen")


def snapshot(model: Any) -> list[Any]:
    return [(v, v.numpy().copy()) for v in (*model.variables, *model.optimizer.variables)]


def restore(values: list[Any]) -> None:
    for variable, value in values:
        variable.assign(value)


class Restartable:
    """One compiled model for many runs, since compiling takes as long as 30 steps."""

    def __init__(self, size: int, batch_norm: str, inference: str | None) -> None:
        normalize = inference is not None and tfgda.layers.FeatureNormalization(inference)
        pretrained = tfgda.load_pretrained(PRESET, size)
        self._make = functools.partial(
            tfgda.adapt, pretrained, normalize=normalize, batch_norm=batch_norm
        )
        self._model: Any = None

    def start(self, classes: int, head: str, rates: Sequence[float], seed: int) -> Any:
        """The pretrained model with a new head, and Adam at the head's and the backbone's rate."""
        if self._model is None:
            self._model = self._make(classes)
            self._model.compile(tfgda.optimizers.FAST(self._model))
            self._model.optimizer.build(self._model.trainable_variables)
            self._start = snapshot(self._model)
        restore(self._start)
        keras.utils.set_random_seed(seed)
        model = self._model
        model.head.kernel.assign(HEADS[head]()(model.head.kernel.shape))
        model.optimizer.head.learning_rate, model.optimizer.backbone.learning_rate = rates
        return model


def fit(model: Any, data: Split, batch_size: int, steps: int, seed: int, *callbacks: Any) -> Any:
    batches = StratifiedBatches(*data, batch_size, steps=steps, seed=seed)
    return model.fit(batches, shuffle=False, callbacks=list(callbacks), verbose=0)


def accuracy(model: Any, data: Split) -> float:
    return 100 * model.evaluate(*data, batch_size=125, verbose=0)[1]


def rows(data: Split, chosen: Any) -> Split:
    return Split(data.x[chosen], data.y[chosen])


def per_class(data: Split, first: int, last: int) -> Split:
    own = [np.flatnonzero(data.y == label)[first:last] for label in np.unique(data.y)]
    return rows(data, np.concatenate(own))


def report(name: object, *columns: Sequence[float]) -> None:
    cells = ["{:.1f} ± {:.1f}".format(*mean_and_margin(values)) for values in columns]
    print(name, *cells, np.round(columns, 1).tolist(), sep=" | ", flush=True)


def batch_norm(data: Dataset) -> None:
    """Validation accuracy with the backbone's batch normalization trained and frozen."""
    train, validation = per_class(data.train, 0, 100), per_class(data.train, 100, 200)
    methods = {"entame": ("moving_average", (1e-4, 1e-4)), "fast": (None, (1e-2, 1e-4))}
    for (size, batch_size), mode, method in itertools.product(
        [(32, 32), (128, 16)], BATCH_NORM, methods
    ):
        inference, rates = methods[method]
        restartable, scores = Restartable(size, mode, inference), []
        for seed in range(2):
            model = restartable.start(10, "zeros", rates, seed)
            fit(model, train, batch_size, 50, seed)
            scores.append(accuracy(model, validation))
        report((size, batch_size, mode, method), scores)


def inference(data: Dataset) -> None:
    """Validation accuracy in each inference mode, after an ordinary and after an odd last batch."""
    train, validation = per_class(data.train, 0, 200), per_class(data.train, 200, 300)
    sample = train.x[::4]
    results: dict[Any, list[float]] = {}
    for statistics, mode in itertools.product(BATCH_NORM, ("moving_average", "last_batch")):
        restartable = Restartable(32, statistics, mode)
        for (batch_size, steps), seed in itertools.product([(128, 10), (8, 30)], range(2)):
            model = restartable.start(10, "zeros", (1e-4, 1e-4), seed)
            fit(model, train, batch_size, steps, seed)
            trained = snapshot(model)
            for ending, count in {"ordinary": 0, "one example": 1, "one class": batch_size}.items():
                restore(trained)
                if count:
                    model.train_on_batch(*rows(train, np.flatnonzero(train.y == seed)[:count]))
                case = statistics, batch_size, ending
                results.setdefault((*case, mode), []).append(accuracy(model, validation))
                if mode == "moving_average":  # the mode has no effect on training
                    model.normalization.recalibrate(model.backbone.predict(sample, 125, verbose=0))
                    recalibrated = accuracy(model, validation)
                    results.setdefault((*case, "recalibration"), []).append(recalibrated)
    for name in sorted(results):
        report(name, results[name])


def first_steps(data: Dataset) -> None:
    """Test accuracy after 10 steps of 128 images. Nothing is tuned."""
    test = per_class(data.test, 0, 200)
    for statistics in BATCH_NORM:
        plain, normalized = (Restartable(32, statistics, mode) for mode in (None, "moving_average"))
        for name, restartable, head, head_rate in [
            ("Kaiming", plain, "kaiming", 1e-4),
            ("zeros", plain, "zeros", 1e-4),
            ("ENTAME", normalized, "zeros", 1e-4),
            ("Kaiming, head at 1e-2", plain, "kaiming", 1e-2),
            ("FAST", plain, "zeros", 1e-2),
        ]:
            scores = []
            for seed in range(5):
                model = restartable.start(10, head, (head_rate, 1e-4), seed)
                fit(model, data.train, 128, 10, seed)
                scores.append(accuracy(model, test))
            report((statistics, name), scores)


def fast(data: Dataset) -> None:
    """Ten settings a method on validation data, then the best of them on five other seeds."""
    train, validation = per_class(data.train, 0, 50), per_class(data.train, 50, 60)
    test, steps = per_class(data.test, 0, 20), 80
    pairs = [
        *itertools.product(["train"], (3e-3, 1e-2), (3e-4, 1e-3)),
        *itertools.product(["frozen"], (3e-3, 1e-2), (1e-4, 3e-4)),
        *itertools.product(["frozen"], (1e-3, 3e-2), [1e-4]),
    ]
    single = [("train", rate, rate) for rate in (3e-4, 1e-3, 2e-3, 3e-3, 5e-3, 1e-2)]
    single += [("frozen", rate, rate) for rate in (1e-4, 3e-4, 1e-3, 3e-3)]
    restartable = {statistics: Restartable(32, statistics, None) for statistics in BATCH_NORM}

    def run(head: str, setting: tuple[Any, ...], seed: int, scored: Split | None) -> list[float]:
        """The mean of the curve, its end, and the backbone's distance from its start."""
        model = restartable[setting[0]].start(100, head, setting[1:], seed)
        progressive = tfgda.callbacks.ProgressiveAccuracy(
            validation, scored, every=16, validation_freq=16
        )
        distance = tfgda.callbacks.Distance(every=steps)
        record = fit(model, train, 64, steps, seed, progressive, distance).steps
        curve = record["progressive_accuracy" if scored else "val_accuracy"]
        values = 100 * np.array(list(curve.values()))
        if scored is None:
            values = np.maximum.accumulate(values)  # the best so far, as for the test curve
        return [np.trapezoid(values, list(curve)) / steps, values[-1], record["distance"][steps]]

    results = {}
    for name, head, grid in [
        ("FAST", "zeros", pairs),
        ("Kaiming, two rates", "kaiming", pairs),
        ("Kaiming, one rate", "kaiming", single),
    ]:
        areas = {setting: round(float(run(head, setting, 100, None)[0]), 2) for setting in grid}
        best = max(areas, key=areas.__getitem__)
        print(name, areas, flush=True)
        results[name] = np.array([run(head, best, seed, test) for seed in range(5)]).T
        report((name, best), *results[name])
        if name != "FAST":
            report("FAST's lead, paired by seed", *(results["FAST"] - results[name]))


if __name__ == "__main__":
    studies = {study.__name__: study for study in (batch_norm, inference, first_steps, fast)}
    if len(sys.argv) != 3 or sys.argv[1] not in studies:
        sys.exit(__doc__)
    studies[sys.argv[1]](tfgda.data.load(sys.argv[2]))
