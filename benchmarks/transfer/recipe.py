"""What each part of `auto` earns, and where it and the thesis's methods end.

recipe.py ablation PHOTOS
recipe.py floor PHOTOS CIFAR100.npz OMNIGLOT.npz FASHION_MNIST FSDD.npz
recipe.py ends PHOTOS
recipe.py ends TEXTS.csv TEXT_COLUMN LABEL_COLUMN
"""

import contextlib
import json
import math
import sys
import tempfile
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import keras
import numpy as np
import pandas as pd
from PIL import Image, ImageEnhance
from sklearn import linear_model, pipeline, preprocessing

import tfgda
from tfgda.data import Dataset, Split, held_out
from tfgda.transfer import passes, tasks
from tfgda.transfer.halves import halves

RESNET, DINOV2 = "hf://timm/resnet18.a1_in1k", "hf://facebook/dinov2-small"
STEPS = 120


def run(data: Any, **settings: Any) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        results = tfgda.finetune(data, output_dir=f"{folder}/run", verbose=0, **settings)
        with np.load(results.path / "split.npz") as split:
            return json.loads((results.path / "summary.json").read_bytes()) | dict(split)


def photos(folder: str, size: int, held: int) -> Dataset:
    """With the command's test set, and so many validation images."""
    splits = held_out.splits_of(tfgda.data.load_images(folder, size), None, folder)
    x, y = (
        np.concatenate([a[:], b[:]]) for a, b in zip(splits.train, splits.validation, strict=True)
    )
    marked = held_out.draw(y, held / len(y))
    test = Split(splits.test.x[:], splits.test.y)
    return Dataset(Split(x[~marked], y[~marked]), Split(x[marked], y[marked]), test)


class Schedule(keras.callbacks.Callback):
    """A factor on the rates that `auto` has just set."""

    def __init__(self, factor: Callable[[int], float]) -> None:
        super().__init__()
        self._factor = factor

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        optimizer, factor = self.model.optimizer, self._factor(batch) if batch else 1
        rates = (float(one.learning_rate) for one in (optimizer.head, optimizer.backbone))
        optimizer.set_rates(*(factor * rate for rate in rates))


def smoothed(task: str, given: Any) -> Any:
    def loss(y: Any, logits: Any) -> Any:
        marks = keras.ops.one_hot(keras.ops.cast(y, "int32"), logits.shape[-1])
        return keras.losses.categorical_crossentropy(marks, logits, True, label_smoothing=0.1)

    loss.__module__ = "tfgda.benchmark"  # or it would not train in XLA
    return loss


def cropped(x: np.ndarray, seed: int) -> np.ndarray:
    """Random crops of 40% to all of the area, with changes of brightness and contrast."""
    rng, side, found = np.random.default_rng(seed), x.shape[1], []
    for image in map(Image.fromarray, x):
        size = side * math.sqrt(rng.uniform(0.4, 1))
        left, top = rng.uniform(0, side - size, 2)
        image = image.resize((side, side), box=(left, top, left + size, top + size))
        for kind in (ImageEnhance.Brightness, ImageEnhance.Contrast):
            image = kind(image).enhance(rng.uniform(0.7, 1.3))
        found.append(np.asarray(image))
    return np.stack(found)


def ablation(folder: str) -> None:
    """On validation images alone."""
    data = photos(folder, 96, 800)
    data = data._replace(test=held_out.at_most(data.validation, 32))
    stock = tfgda.data.Batches.__getitem__

    def stronger(self: Any, index: int) -> Any:
        x, y = stock(self, index)
        return cropped(x, index), y

    warm_up = Schedule(lambda step: min(1, (step + 1) / 10))
    cosine = Schedule(lambda step: (1 + math.cos(math.pi * step / STEPS)) / 2)
    variants: dict[str, tuple[dict[str, Any], Any]] = {
        "the base": ({}, None),
        "no average": ({"method.average": False}, None),
        "cosine, no average": ({"method.average": False, "callbacks": [warm_up, cosine]}, None),
        "no warm-up": ({"callbacks": []}, None),
        "layer decay 0.85": ({"method.layer_decay": 0.85}, None),
        "label smoothing 0.1": ({}, mock.patch.object(tasks, "loss_for", smoothed)),
        "stronger augmentation": (
            {},
            mock.patch.object(tfgda.data.Batches, "__getitem__", stronger),
        ),
        "no augmentation": ({"augmentation": False}, None),
        "nothing frozen": ({"method.frozen_share": 0}, None),
        "half frozen": ({"method.frozen_share": 0.5}, None),
    }
    shared = {"backbone": RESNET, "image_size": 96, "steps": STEPS, "validation_freq": STEPS}
    for name, (settings, patch) in variants.items():
        with patch or contextlib.nullcontext():
            own = {"frozen_share": 0.25} | {n[7:]: v for n, v in settings.items() if "." in n}
            method = f"auto({','.join(f'{n}={v}' for n, v in own.items())})"
            others = {"callbacks": [warm_up]} | {n: v for n, v in settings.items() if "." not in n}
            found = run(data, method=method, **shared, **others)
        scores = f"{found['val_accuracy']:.1%}, loss {found['val_loss']:.3f}"
        print(
            f"{name}: {scores}, {found['seconds']:.0f} s, rate {found['backbone_rate']}", flush=True
        )


def _tasks(paths: tuple[str, ...], count: int) -> Iterator[tuple[str, Split, Split]]:
    """So many examples, and up to 1,000 others to test on."""
    flowers, cifar, omniglot, fashion, digits = paths
    own, spoken, drawn = photos(flowers, 112, 1), np.load(digits), np.load(omniglot)
    first = drawn["character"] < count // 10
    sets = {
        "flowers": own.train,
        "CIFAR-100": tfgda.data.load(cifar).train,
        "Omniglot": Split(drawn["x"][first], drawn["character"][first]),
        "Fashion-MNIST": tfgda.data.load(fashion).train,
        "spoken digits": Split(spoken["x"], spoken["digit"]),
    }
    for name, whole in sets.items():
        marked = held_out.draw(whole.y, count / len(whole.y))
        given, others = (held_out.take(whole, np.flatnonzero(one)) for one in (marked, ~marked))
        yield name, given, held_out.at_most(others, 1000)


def _probe(backbone: str, size: int, given: Split, test: Split, found: dict[str, Any]) -> float:
    """scikit-learn's, with the penalty that is most accurate on the run's validation rows."""
    extractor = halves(tfgda.adapt(tfgda.load_pretrained(backbone, size), 2))[0]
    x, x_test = (
        passes.outputs(extractor, one.x if one.x.ndim == 4 else one.x[..., None].repeat(3, -1))
        for one in (given, test)
    )
    train, held = found["train_rows"], found["validation_rows"]
    probes = (
        pipeline.make_pipeline(
            preprocessing.StandardScaler(), linear_model.LogisticRegression(C=c, max_iter=500)
        ).fit(x[train], given.y[train])
        for c in (1, 0.1, 0.01)
    )
    return max(probes, key=lambda one: one.score(x[held], given.y[held])).score(x_test, test.y)


def floor(*paths: str) -> None:
    for count, seconds in ((200, 40), (2000, 60)):
        for name, given, test in _tasks(paths, count):
            for backbone, size in ((RESNET, 64), (DINOV2, 84)):
                data, how = Dataset(given, None, test), {"image_size": size, "time_limit": seconds}
                found = run(data, backbone=backbone, **how)
                print(
                    f"{name}, {count}, {backbone}: {found['test_accuracy']:.1%} at step "
                    f"{found['scored_step']} of {found['steps']}; "
                    f"probe {_probe(backbone, size, given, test, found):.1%}",
                    flush=True,
                )


def ends(path: str, text: str | None = None, label: str | None = None) -> None:
    """Each method gets the same rates for its backbone, and validation chooses."""
    if text:
        data, rates = pd.read_csv(path), (5e-5,)
        shared = {"text_column": text, "label_column": label, "steps": 140}
    else:
        data, rates = photos(path, 64, 500), (3e-4, 1e-3)
        shared = {"backbone": RESNET, "image_size": 64, "steps": 300}
    for method in ("baseline", "entame", "fast", "lp_ft"):
        for rate in rates:
            found = run(data, method=method, learning_rate=rate, schedule="cosine", **shared)
            scores = f"validation {found['val_accuracy']:.1%}, test {found['test_accuracy']:.1%}"
            print(f"{method}, {rate:g}: {scores}, step {found['scored_step']}", flush=True)


if __name__ == "__main__":
    {"ablation": ablation, "floor": floor, "ends": ends}[sys.argv[1]](*sys.argv[2:])
