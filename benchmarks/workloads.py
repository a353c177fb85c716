"""The work that every simulator is timed on. Needs only NumPy, so each peer can import it."""

import argparse
import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

CLIENTS, EXAMPLES, BATCH_SIZE, CLASSES, LEARNING_RATE = 10, 540, 45, 10, 0.1


@dataclass(frozen=True)
class Workload:
    name: str
    input_shape: tuple[int, ...]
    epochs: int
    rounds: int
    multiply_adds: tuple[int, ...]  # of each layer, for one example, computed directly

    @property
    def flops_per_round(self) -> int:
        # The backward pass costs twice the forward one, but the input needs no gradient.
        per_example = 3 * sum(self.multiply_adds) - self.multiply_adds[0]
        return 2 * per_example * CLIENTS * EXAMPLES * self.epochs

    def clients(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """Noisy class templates: learnable, so the final loss shows that the work was done."""
        rng = np.random.default_rng(0)
        templates = rng.standard_normal((CLASSES, *self.input_shape), "float32")
        labels = rng.integers(CLASSES, size=(CLIENTS, EXAMPLES), dtype="int32")
        noise = rng.standard_normal((CLIENTS, EXAMPLES, *self.input_shape), "float32")
        return list(zip(noise + 0.1 * templates[labels], labels, strict=True))


WORKLOADS = {
    "mlp": Workload("mlp", (784,), 5, 21, (784 * 100, 100 * 100, 100 * 10)),
    "cnn": Workload(
        "cnn", (32, 32, 3), 1, 4, (28 * 28 * 75 * 64, 100 * 1600 * 64, 1600 * 384, 384 * 192, 1920)
    ),
}


def arguments() -> argparse.Namespace:
    """The command line that `speed.py` gives to every runner."""
    parser = argparse.ArgumentParser()
    parser.add_argument("workload", type=WORKLOADS.__getitem__)
    parser.add_argument("output", type=Path)
    return parser.parse_args()


def report(output: Path, clock: Sequence[float], loss: float) -> None:
    """`clock` holds the time at the start and after each round; `loss` is on the first client."""
    output.write_text(json.dumps({"seconds": np.diff(clock).tolist(), "loss": float(loss)}))
