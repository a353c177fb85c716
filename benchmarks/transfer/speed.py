"""Times a training step of ResNet-18, for docs/evidence/speed.md.

python benchmarks/transfer/speed.py             the methods and the input pipeline
python benchmarks/transfer/speed.py settings    backends and compile settings, a process each
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import keras
import numpy as np
from PIL import Image
from sklearn.datasets import load_sample_image

import tfgda
from tfgda.data import StratifiedBatches
from tfgda.data.images import ImageFiles

PRESET = "hf://timm/resnet18.a1_in1k"
WORKLOADS = ((32, 128), (224, 16))  # pixels, batch size
SETTINGS = {
    "TensorFlow": {"KERAS_BACKEND": "tensorflow", "TF_ENABLE_ONEDNN_OPTS": "0"},
    "TensorFlow, oneDNN": {"KERAS_BACKEND": "tensorflow", "TF_ENABLE_ONEDNN_OPTS": "1"},
    "JAX": {"KERAS_BACKEND": "jax"},
}


def plain(pretrained: keras.Model, *, our_convolutions: bool) -> keras.Model:
    """The same layers under a Dense head, as a stock model with a stock optimizer."""
    backbone = tfgda.adapt(pretrained, 10, batch_norm="frozen").backbone
    if not our_convolutions:
        weights, backbone = backbone.get_weights(), keras.models.clone_model(backbone)
        backbone.set_weights(weights)
    model = keras.Sequential([backbone, keras.layers.Dense(10)])
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(keras.optimizers.Adam(1e-4), loss, metrics=["accuracy"])
    return model


def adapted(pretrained: keras.Model, method: str, jit_compile: Any = False) -> keras.Model:
    model = tfgda.adapt(pretrained, 10, method, batch_norm="frozen")
    model.compile(jit_compile=jit_compile)
    return model


def in_turns(jobs: Mapping[str, Callable[[], Any]], turns: int) -> None:
    """Prints each job's median time, and the median of its ratio to the first job's in a turn."""
    times: dict[str, list[float]] = {name: [] for name in jobs}
    for turn in range(turns + 1):
        for name in list(jobs)[:: (-1) ** turn]:
            started = time.perf_counter()
            jobs[name]()
            times[name] += [time.perf_counter() - started] if turn else []  # the first compiles
    for name, own in times.items():
        low, ratio, high = np.quantile(
            np.divide(own, next(iter(times.values()))), [0.25, 0.5, 0.75]
        )
        spread = f"× {ratio:.3f}, quartiles {low:.3f} and {high:.3f}"
        print(
            f"  {name}: {statistics.median(own):.3f} s {spread if len(jobs) > 1 else ''}",
            flush=True,
        )


def photos(folder: Path, count: int) -> list[Path]:
    """JPEG files of 500 × 375 pixels, ImageNet's usual size."""
    whole = Image.fromarray(load_sample_image("china.jpg"))
    paths = [folder / f"{index}.jpg" for index in range(count)]
    for index, path in enumerate(paths):
        left, top = index % 140, index % 52
        whole.crop((left, top, left + 500, top + 375)).save(path, quality=90)
    return paths


def measure(size: int, batch_size: int, folder: Path, only_fast: bool) -> None:
    print(f"{size} pixels, batches of {batch_size}", flush=True)
    pretrained = tfgda.load_pretrained(PRESET, size)
    files = ImageFiles(photos(folder, 2 * batch_size), size)
    x, y = files[:], np.arange(len(files)) % 10

    def step(model: keras.Model) -> Callable[[], Any]:
        return lambda: model.train_on_batch(x[:batch_size], y[:batch_size])

    if only_fast:
        jobs = {"default": step(adapted(pretrained, "fast", "auto"))}
        if keras.config.backend() == "tensorflow":
            jobs["jit_compile=False"] = step(adapted(pretrained, "fast"))
        in_turns(jobs, 7)
        return
    fast = adapted(pretrained, "fast")
    ours = {"ENTAME": step(adapted(pretrained, "entame")), "FAST": step(fast)}
    in_turns(
        {"plain Keras": step(plain(pretrained, our_convolutions=True)), **ours},
        48 if size < 100 else 16,
    )
    stock = step(plain(pretrained, our_convolutions=False))
    in_turns({"FAST": step(fast), "plain Keras, the backend's convolutions": stock}, 3)

    def fit(source: Any) -> Callable[[], Any]:
        return lambda: fast.fit(StratifiedBatches(source, y, batch_size, steps=8), verbose=0)

    def read() -> None:
        list(StratifiedBatches(files, y, batch_size, steps=8))

    in_turns({"8 steps from memory": fit(x), "from files": fit(files), "reading alone": read}, 3)


if __name__ == "__main__":
    if sys.argv[1:] == ["settings"]:
        for name, environment in SETTINGS.items():
            print(name, flush=True)
            subprocess.run(
                [sys.executable, __file__, "fast"], env=os.environ | environment, check=True
            )
    else:
        for workload in WORKLOADS:
            with tempfile.TemporaryDirectory() as scratch:
                measure(*workload, Path(scratch), only_fast=sys.argv[1:] == ["fast"])
