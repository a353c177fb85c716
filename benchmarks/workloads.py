"""The work that every simulator is timed on. Needs only NumPy, so each peer can import it."""

import argparse
import dataclasses
import json
import os
import time
from collections.abc import Sequence
from multiprocessing import connection
from pathlib import Path

import numpy as np

CLASSES, LEARNING_RATE = 10, 0.1
RESNET = "timm/resnet18.a1_in1k"
DISTILBERT, LORA_RANK = "distilbert/distilbert-base-uncased", 8
#: Of ResNet-18's blocks: the filters and the stride.
RESNET_BLOCKS = ((64, 1), (64, 1), (128, 2), (128, 1), (256, 2), (256, 1), (512, 2), (512, 1))


@dataclasses.dataclass(frozen=True)
class Workload:
    name: str
    title: str
    input_shape: tuple[int, ...]
    multiply_adds: int  # of a training step on one example, computed directly
    epochs: int = 1
    rounds: int = 6
    population: int = 4
    cohort: int = 4
    examples: int = 200
    batch_size: int = 50
    learning_rate: float = LEARNING_RATE
    vocabulary: int = 0  # if inputs are tokens
    ragged: bool = False  # unequal clients and texts, with a label for each token

    @property
    def sizes(self) -> list[int]:
        spread = 13 * (np.arange(self.population) - self.population // 2) * self.ragged
        return (self.examples + spread).tolist()

    @property
    def flops_per_round(self) -> float:
        return 2 * self.multiply_adds * self.cohort * float(np.mean(self.sizes)) * self.epochs

    def clients(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """Learnable, so the final loss shows that the work was done."""
        rng = np.random.default_rng(0)
        if self.vocabulary:
            return [self._texts(rng, size) for size in self.sizes]
        templates = rng.standard_normal((CLASSES, *self.input_shape), "float32")
        labels = rng.integers(CLASSES, size=(self.population, self.examples), dtype="int32")
        noise = rng.standard_normal((self.population, self.examples, *self.input_shape), "float32")
        return list(zip(noise + 0.1 * templates[labels], labels, strict=True))

    def _texts(self, rng: np.random.Generator, size: int) -> tuple[np.ndarray, np.ndarray]:
        (length,) = self.input_shape
        tokens = rng.integers(1, self.vocabulary, (size, length), dtype="int32")
        if not self.ragged:
            return tokens, tokens[:, -1] % CLASSES
        tokens *= np.arange(length) < rng.integers(length // 2, length + 1, (size, 1))
        return tokens, tokens % CLASSES


def _trained(first: int, *others: int) -> int:
    """The backward pass costs twice the forward one, but the input needs no gradient."""
    return 2 * first + 3 * sum(others)


_THESIS = {"population": 10, "cohort": 10, "examples": 540, "batch_size": 45}
_ALL = (
    Workload("mlp", "MLP 784-100-100-10", (784,), _trained(78400, 11000), 5, 16, **_THESIS),
    Workload(
        "cnn",
        "the thesis's 5×5 CNN",
        (32, 32, 3),
        _trained(28 * 28 * 75 * 64, 100 * 1600 * 64, 1600 * 384, 384 * 192, 1920),
        **_THESIS,
    ),
    # The shapes of the CIFAR-10 benchmark in pfl's paper (Granqvist et al., 2024).
    Workload(
        "cnn3x3",
        "pfl's 3×3 CNN",
        (32, 32, 3),
        _trained(900 * 27 * 32, 784 * 288 * 64, 12544 * 128, 1280),
        population=1000,
        cohort=50,
        examples=50,
        batch_size=10,
    ),
    Workload(
        "resnet",
        "ResNet-18, group normalization",
        (32, 32, 3),
        _trained(256 * 147 * 64, 4 * 64 * 576 * 64, 3 * 2**23, 5120),
        learning_rate=0.01,
    ),
    # The network of LEAF's Shakespeare task (Caldas et al., 2018).
    Workload("lstm", "LSTM, 2 × 256", (80,), 3 * 80 * 1024 * (264 + 512), vocabulary=80),
    Workload(
        "gru",
        "masked GRU, unequal clients",
        (40,),
        3 * 40 * (384 * 160 + 1280),
        population=8,
        cohort=8,
        vocabulary=80,
        ragged=True,
    ),
    # Frozen weights need no gradient, and neither does what enters the first block's attention.
    Workload(
        "lora",
        "LoRA on DistilBERT",
        (32,),
        32 * 768 * 768 * (2 * 6 * 12 - 3),
        examples=32,
        batch_size=16,
        vocabulary=30522,
        learning_rate=0.01,
    ),
    # No federation: a round is four steps of Adam on one set of images.
    Workload(
        "finetune",
        "fine-tuning ResNet-18 at 128 pixels",
        (128, 128, 3),
        _trained(4096 * 147 * 64, 4 * 1024 * 576 * 64, 3 * 2**27),
        population=1,
        cohort=1,
        examples=128,
        batch_size=32,
        learning_rate=1e-4,
    ),
)
WORKLOADS = {workload.name: workload for workload in _ALL}


def arguments(parser: argparse.ArgumentParser | None = None) -> argparse.Namespace:
    """The command line that `speed.py` gives to every runner."""
    parser, sizes = parser or argparse.ArgumentParser(), ("epochs", "rounds", "cohort")
    parser.add_argument("workload", type=WORKLOADS.__getitem__)
    parser.add_argument("output", type=Path)
    parser.add_argument("--precision", choices=["bfloat16"])
    for name in sizes:
        parser.add_argument(f"--{name}", type=int)
    args = parser.parse_args()
    changes = {name: value for name in sizes if (value := getattr(args, name))}
    args.workload = dataclasses.replace(args.workload, **changes)
    return args


class Clock(list[float]):
    """The time at the start and after each round, less any that was spent waiting for a turn."""

    def __init__(self) -> None:
        address, self._waited = os.environ.get("TURNS"), 0.0
        self._turns = connection.Client(address) if address else None
        self.tick()

    def tick(self, *_: object) -> None:
        now = time.perf_counter()
        self.append(now - self._waited)
        if self._turns and len(self) > 1:
            self._turns.send_bytes(b"done")
            self._turns.recv_bytes()
            self._waited += time.perf_counter() - now


def report(output: Path, clock: Sequence[float], loss: float, **more: object) -> None:
    """`clock` holds the time at the start and after each round; `loss` is on the first client."""
    output.write_text(json.dumps({"seconds": np.diff(clock).tolist(), "loss": float(loss), **more}))
