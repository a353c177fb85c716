"""Sets `find_rates` beside a grid, on ResNet-18 at 32 pixels.

python benchmarks/transfer/rates.py cifar100.npz adam|sgd frozen|train
"""

import itertools
import sys
import time
from collections.abc import Sequence

import keras
import numpy as np

import tfgda
from accuracy import PRESET, accuracy, fit, per_class, report, restore, snapshot
from tfgda.data import Split

STEPS, BATCH_SIZE, SEEDS, TUNING_SEED = 60, 32, range(3), 100
#: The head's rates, and the backbone's.
GRIDS = {
    "adam": [(1e-3, 3e-3, 1e-2, 3e-2), (1e-5, 3e-5, 1e-4, 3e-4, 1e-3)],
    "sgd": [(1e-3, 3e-3, 1e-2, 3e-2), (1e-4, 3e-4, 1e-3, 3e-3, 1e-2)],
}


def optimizer(name: str) -> keras.optimizers.Optimizer:
    return keras.optimizers.SGD(momentum=0.9) if name == "sgd" else keras.optimizers.Adam()


def coloured(split: Split) -> Split:
    return split if split.x.ndim == 4 else Split(np.repeat(split.x[..., None], 3, -1), split.y)


class Study:
    def __init__(self, path: str, kind: str, batch_norm: str) -> None:
        data = tfgda.data.load(path)
        classes = len(np.unique(data.train.y))
        each = 1000 // classes
        self.train = coloured(per_class(data.train, 0, 5 * each))
        self.validation = coloured(per_class(data.train, 5 * each, 6 * each))
        self.test = coloured(per_class(data.test, 0, 4 * each))
        pretrained = tfgda.load_pretrained(PRESET, 32)
        self.model = model = tfgda.adapt(pretrained, classes, "fast", batch_norm=batch_norm)
        model.compile(tfgda.optimizers.FAST(model, optimizer(kind), optimizer(kind)))
        model.optimizer.build(model.trainable_variables)
        self._kind, self._start = kind, snapshot(model)

    def score(self, rates: Sequence[float], seed: int, scored: Split) -> float:
        restore(self._start)
        self.model.optimizer.head.learning_rate = rates[0]
        self.model.optimizer.backbone.learning_rate = rates[1]
        fit(self.model, self.train, BATCH_SIZE, STEPS, seed)
        return accuracy(self.model, scored)

    def grid(self) -> dict[tuple[float, ...], float]:
        pairs = itertools.product(*GRIDS[self._kind])
        return {pair: round(self.score(pair, TUNING_SEED, self.validation), 1) for pair in pairs}

    def probe(self, seed: int) -> tfgda.Rates:
        restore(self._start)
        settings = {"steps": STEPS, "batch_size": BATCH_SIZE, "optimizer": optimizer(self._kind)}
        return tfgda.find_rates(self.model, *self.train, **settings, seed=seed)


def main(path: str, kind: str, batch_norm: str) -> None:
    study, started = Study(path, kind, batch_norm), time.perf_counter()
    grid, grid_seconds = study.grid(), time.perf_counter() - started
    best = max(grid, key=grid.__getitem__)
    print(grid, flush=True)
    found = [study.probe(seed) for seed in SEEDS]
    probe_seconds = (time.perf_counter() - started - grid_seconds) / len(found)
    ours = [
        study.score((r.head, r.backbone), s, study.test) for s, r in zip(SEEDS, found, strict=True)
    ]
    theirs = [study.score(best, seed, study.test) for seed in SEEDS]
    report(f"grid {best}", theirs)
    report(f"probe {found}", ours, np.subtract(ours, theirs))
    grid_steps = len(grid) * (STEPS + len(study.validation.y) / BATCH_SIZE / 3)
    work = np.mean([rates.cost for rates in found]) / grid_steps
    print(f"Over the grid's: work {work:.3f}, time {probe_seconds / grid_seconds:.3f}")


if __name__ == "__main__":
    if len(sys.argv) != 4:
        sys.exit(__doc__)
    main(*sys.argv[1:])
