"""What each ingredient earns when a federation adapts a frozen ResNet-18 at 64 pixels.

python benchmarks/federated_transfer.py cifar10.npz
"""

import functools
import sys
from typing import Any

import keras
import numpy as np

import federated
import tfgda
from tfgda.initializers import HEADS
from tfgda.intervals import mean_and_margin
from tfgda.transfer.halves import halves

CLIENTS, COHORT, ALPHA, ROUNDS = 100, 10, 0.03, 90
EXAMPLES, VALIDATION, TEST = 9000, 2000, 4000
RATES, SEEDS, TUNING_SEED = (0.01, 0.03, 0.1, 0.3, 1.0, 3.0), range(3), 3
THESIS_ADABEST = functools.partial(federated.AdaBest, beta=0.96)
#: The head, whose statistics normalize the features, and the algorithm.
RECIPES = [
    ("kaiming", None, federated.FedAvg),
    ("zeros", None, federated.FedAvg),
    ("zeros", "batch", federated.FedAvg),
    ("kaiming", "federation", federated.FedAvg),
    ("zeros", "federation", federated.FedAvg),
    ("class means", "federation", federated.FedAvg),
    ("kaiming", None, THESIS_ADABEST),
    ("class means", "federation", THESIS_ADABEST),
]


def curve(recipe: Any, rate: float, seed: int, train: Any, scored: Any) -> np.ndarray:
    head, statistics, algorithm = recipe
    keras.utils.set_random_seed(seed)
    first = [tfgda.layers.FeatureNormalization()] if statistics else []
    start = HEADS.get(head, HEADS["zeros"])()
    last = keras.layers.Dense(int(train[1].max()) + 1, kernel_initializer=start)
    model = keras.Sequential([keras.Input(train[0].shape[1:]), *first, last])
    model.compile(
        keras.optimizers.SGD(rate, weight_decay=1e-4, global_clipnorm=10.0),
        keras.losses.SparseCategoricalCrossentropy(from_logits=True),
        metrics=["accuracy"],
    )
    clients = federated.partition.dirichlet(*train, CLIENTS, alpha=ALPHA, seed=seed)
    if statistics == "federation":
        federated.calibrate(model, clients, set_head=head == "class means")
    local: Any = {"local_epochs": 5, "batch_size": 45, "learning_rate_decay": 0.998}
    simulation = federated.Simulation(model, algorithm(), clients, **local, seed=seed)
    history = simulation.fit(ROUNDS, COHORT, validation_data=scored, verbose=0).history
    return 100 * np.array(history["val_accuracy"])


def main(path: str) -> None:
    data = tfgda.data.load(path)
    pretrained = tfgda.load_pretrained("hf://timm/resnet18.a1_in1k", 64)
    extractor = halves(tfgda.adapt(pretrained, 2, freeze=True))[0]
    parts = (
        (data.train, slice(EXAMPLES)),
        (data.train, slice(-VALIDATION, None)),
        (data.test, slice(TEST)),
    )
    train, validation, test = ((extractor.predict(s.x[at], 64, 0), s.y[at]) for s, at in parts)
    target = None
    for recipe in RECIPES:
        # Each gets the rate with which it ends best, which is what the baseline needs.
        ends = [curve(recipe, rate, TUNING_SEED, train, validation)[-10:].mean() for rate in RATES]
        rate = RATES[int(np.argmax(ends))]
        curves = np.array([curve(recipe, rate, seed, train, test) for seed in SEEDS])
        target = curves[:, -10:].mean() if target is None else target
        # Over five rounds, so that one lucky round does not count.
        smooth = np.convolve(curves.mean(axis=0), np.ones(5) / 5, "valid")
        reached = next(iter(5 + np.flatnonzero(smooth >= target)), None)
        windows = curves[:, :1], curves[:, ROUNDS // 3 - 5 : ROUNDS // 3], curves[:, -10:]
        cells = ["{:.1f} ± {:.1f}".format(*mean_and_margin(one.mean(axis=1))) for one in windows]
        print(*recipe[:2], recipe[2].__name__, rate, *cells, reached, sep=" | ", flush=True)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(sys.argv[1])
