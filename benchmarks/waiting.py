"""What a user waits for besides steady rounds. Each part prints ratios from one run."""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

os.environ["TFGDA_CACHE"] = "off"

import contenders
import keras
import numpy as np
from keras import layers, ops

import federated
import tfgda
from workloads import RESNET, WORKLOADS

SPARSE = keras.losses.SparseCategoricalCrossentropy(from_logits=True)


def seconds_of(job: Callable[[], Any]) -> float:
    started = time.perf_counter()
    job()
    return time.perf_counter() - started


def command() -> None:
    """`tfgda-federate --rounds=1`, and an import of Keras, each as a whole process."""
    with tempfile.TemporaryDirectory() as folder:
        quiet = {"env": os.environ | {"TFGDA_CACHE": folder}, "check": True, "capture_output": True}
        federate = [Path(sys.executable).with_name("tfgda-federate"), "--rounds=1"]
        federate.append("--algorithm=adabest")

        def run(*words: Any) -> float:
            return seconds_of(lambda: subprocess.run(words, **quiet))

        first = run(*federate, f"--output_dir={folder}/first")
        pairs = [
            (
                run(*federate, f"--output_dir={folder}/{at}"),
                run(sys.executable, "-c", "import keras"),
            )
            for at in range(3)
        ]
    again, importing = np.median(pairs, axis=0)
    over = statistics.median(ours - keras for ours, keras in pairs)
    print(f"first {first:.1f} s, again {again:.1f} s, import {importing:.1f} s: {over:.1f} s over")


class Penalty(layers.Layer):
    def call(self, x: Any) -> Any:
        self.add_loss(1e-3 * ops.mean(ops.square(x)))
        return x


def unequal() -> None:
    """The GRU's eight clients, whose last batches all differ."""
    work = WORKLOADS["gru"]

    def start(masks: bool = False, loss: Any = SPARSE, *more: Any) -> tuple[float, Any]:
        body = layers.Embedding(80, 32, mask_zero=masks), layers.GRU(128, return_sequences=True)
        model = keras.Sequential(
            [keras.Input((40,), dtype="int32"), *body, *more, layers.Dense(10)]
        )
        model.compile("sgd", loss, metrics=["accuracy"])
        started, clients = time.perf_counter(), dict(enumerate(work.clients()))
        simulation = federated.Simulation(model, federated.FedAvg(), clients, batch_size=50)
        simulation.fit(1, verbose=0)
        return time.perf_counter() - started, simulation

    start()  # which pays for what a process does once
    federated.runtime.programs.shared_program.cache_clear()
    runs = {
        "unmasked": start(),
        "masked": start(True),
        "own loss": start(False, lambda y, logits: ops.sqrt(SPARSE(y, logits))),
        "add_loss": start(False, SPARSE, Penalty()),
    }
    later = [
        [one.fit(1, verbose=0).history["seconds"][0] for _, one in runs.values()] for _ in "123"
    ]
    for (name, (first, simulation)), own in zip(runs.items(), np.transpose(later), strict=True):
        ratios = first / runs["unmasked"][0], np.median(own / np.array(later)[:, 0])
        print(
            f"{name}, {simulation.lowering}: first round {first:.1f} s, × {ratios[0]:.2f}; "
            f"later × {ratios[1]:.2f}; {simulation._runtime.compilations} programs"
        )


def tiny() -> None:
    """Rounds of 100 tiny clients."""
    backends = {
        name: contenders.Contender(None, "-m run_tiny", {"KERAS_BACKEND": name})
        for name in ("tensorflow", "jax")
    }
    results = contenders.in_turns(backends, "mlp", 8, lambda: None)
    ours, vmap = (np.array(results[name]["seconds"][1:]) / 10 for name in backends)
    print(f"TensorFlow {np.median(ours):.3f} s, × {np.median(ours / vmap):.2f} of JAX's vmap")


def scoring() -> None:
    """30,000 clients of 10 training and 4 test rows: 100 rounds of 100, and then their scores."""
    x = np.random.default_rng(0).standard_normal((30_000, 14, 60), "float32")
    y = x[..., :10].argmax(axis=-1)
    train, test = (
        {at: (x[at, own], y[at, own]) for at in range(len(x))} for own in np.s_[:10, 10:]
    )
    model = tfgda.models.mlp((60,), 10)
    model.compile("sgd", SPARSE, metrics=["accuracy"])
    simulation = federated.Simulation(model, federated.FedAvg(), train, batch_size=10)
    training = seconds_of(lambda: simulation.fit(100, 100, verbose=0))
    scored = seconds_of(lambda: simulation.evaluate_clients(test))
    print(f"training {training:.1f} s, scoring {scored:.1f} s: × {scored / training:.2f}")


def frozen() -> None:
    """A head on timm's frozen ResNet-18 at 64 pixels, with its features kept and not."""
    x = np.random.default_rng(0).uniform(0, 255, (4, 100, 64, 64, 3))
    clients = {at: (own, np.arange(100) % 10) for at, own in enumerate(x)}
    pretrained, runs = tfgda.load_pretrained(f"hf://{RESNET}", 64), []
    for keeps in (True, False):
        backbone = tfgda.adapt(pretrained, 10).backbone
        backbone.trainable = False
        model = keras.Sequential([backbone, layers.Dense(10, kernel_initializer="zeros")])
        model.compile("sgd", SPARSE)
        with mock.patch(
            "federated.population.population._features_room", lambda k=keeps: k * 2**30
        ):
            runs.append(federated.Simulation(model, federated.FedAvg(), clients, batch_size=50))
        runs[-1].fit(1, verbose=0)
    times = [[one.fit(1, verbose=0).history["seconds"][0] for one in runs] for _ in range(3)]
    kept, anew = np.median(times, axis=0)
    gap = max(
        np.abs(a - b).max() for a, b in zip(*(one.get_weights() for one in runs), strict=True)
    )
    print(f"a later round {kept:.3f} s, and {anew:.2f} s without; weights differ by {gap:.0e}")


def main() -> None:
    parts = {part.__name__: part for part in (command, unequal, tiny, scoring, frozen)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    for name in parser.parse_args().parts:
        print(f"\n{parts[name].__doc__}", flush=True)
        parts[name]()


if __name__ == "__main__":
    main()
