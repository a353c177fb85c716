"""The work that every simulator is timed on. Needs only NumPy, so each peer can import it."""

import argparse
import dataclasses
import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np

CLASSES, LEARNING_RATE = 10, 0.1


@dataclasses.dataclass(frozen=True)
class Workload:
    name: str
    input_shape: tuple[int, ...]
    epochs: int
    rounds: int
    multiply_adds: tuple[int, ...]  # of each layer, for one example, computed directly
    population: int = 10
    cohort: int = 10
    examples: int = 540
    batch_size: int = 45

    @property
    def flops_per_round(self) -> int:
        # The backward pass costs twice the forward one, but the input needs no gradient.
        per_example = 3 * sum(self.multiply_adds) - self.multiply_adds[0]
        return 2 * per_example * self.cohort * self.examples * self.epochs

    def clients(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """Noisy class templates: learnable, so the final loss shows that the work was done."""
        rng = np.random.default_rng(0)
        templates = rng.standard_normal((CLASSES, *self.input_shape), "float32")
        labels = rng.integers(CLASSES, size=(self.population, self.examples), dtype="int32")
        noise = rng.standard_normal((self.population, self.examples, *self.input_shape), "float32")
        return list(zip(noise + 0.1 * templates[labels], labels, strict=True))


WORKLOADS = {
    "mlp": Workload("mlp", (784,), 5, 21, (784 * 100, 100 * 100, 100 * 10)),
    "cnn": Workload(
        "cnn", (32, 32, 3), 1, 4, (28 * 28 * 75 * 64, 100 * 1600 * 64, 1600 * 384, 384 * 192, 1920)
    ),
    # The shapes of the CIFAR-10 benchmark in pfl's paper (Granqvist et al., 2024).
    "cnn3x3": Workload(
        "cnn3x3",
        (32, 32, 3),
        epochs=1,
        rounds=4,
        multiply_adds=(900 * 27 * 32, 784 * 288 * 64, 12544 * 128, 1280),
        population=1000,
        cohort=50,
        examples=50,
        batch_size=10,
    ),
}


def arguments(parser: argparse.ArgumentParser | None = None) -> argparse.Namespace:
    """The command line that `speed.py` gives to every runner."""
    parser = parser or argparse.ArgumentParser()
    parser.add_argument("workload", type=WORKLOADS.__getitem__)
    parser.add_argument("output", type=Path)
    parser.add_argument("--epochs", type=int)
    parser.add_argument("--rounds", type=int)
    args = parser.parse_args()
    changes = {name: value for name in ("epochs", "rounds") if (value := getattr(args, name))}
    args.workload = dataclasses.replace(args.workload, **changes)
    return args


def report(output: Path, clock: Sequence[float], loss: float, **more: object) -> None:
    """`clock` holds the time at the start and after each round; `loss` is on the first client."""
    output.write_text(json.dumps({"seconds": np.diff(clock).tolist(), "loss": float(loss), **more}))
