"""A training step with 8 times the experts, over one with few. The models take turns."""

import statistics
import time

import keras
import numpy as np

from tfgda import layers

ROWS, WIDTH, HIDDEN, FEW, TURNS = 8192, 128, 256, 4, 15
KINDS = {
    "Switch": layers.SwitchMixtureOfExperts,
    "top 2": layers.TopKMixtureOfExperts,
    "dense": layers.MixtureOfExperts,
}


def step_seconds(model: keras.Model, x: np.ndarray) -> float:
    started = time.perf_counter()
    model.train_on_batch(x, x)
    return time.perf_counter() - started


def main() -> None:
    x = np.random.default_rng(0).standard_normal((ROWS, WIDTH), "float32")
    for name, kind in KINDS.items():
        models = []
        for experts in (FEW, 8 * FEW):
            layer = kind(WIDTH, experts, hidden_units=HIDDEN)
            models.append(keras.Sequential([keras.Input((WIDTH,)), layer]))
            models[-1].compile("adam", "mse")
        turns = [[step_seconds(model, x) for model in models] for _ in range(TURNS + 2)][2:]
        ratio = statistics.median(many / few for few, many in turns)
        few = statistics.median(turn[0] for turn in turns)
        print(f"{name}: {few:.3f} s with {FEW} experts, and {ratio:.2f} times that with {8 * FEW}")


if __name__ == "__main__":
    main()
