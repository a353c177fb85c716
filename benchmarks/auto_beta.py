"""Sets `AdaBest(beta="auto")` beside AdaBest, FedDyn and FedAvgM, each tuned over five values.

python benchmarks/auto_beta.py /usr/share/datasets/fashion-mnist|cifar10.npz
"""

import itertools
import sys
import warnings
from typing import Any

import keras
import numpy as np

import federated
import tfgda
from tfgda.intervals import mean_and_margin

CLIENTS, EXAMPLES, HELD_OUT = 100, 225, 3000
#: For each size of cohort.
ROUNDS = {1: 600, 10: 200, 100: 50}
ALPHAS, SEEDS, TUNING_SEED = (0.03, 0.3, None), range(3), 3
SCORES = 5  # in the last fifth of the rounds


class FedAvgM(federated.Algorithm):
    numeric_settings = ("momentum",)

    def __init__(self, momentum: float) -> None:
        super().__init__()
        self.momentum = momentum

    def initial_server_state(self, zeros: federated.Weights) -> federated.Weights:
        return zeros

    def update_server(self, server: federated.Server, cohort: federated.Cohort) -> tuple[Any, Any]:
        velocity = self.momentum * server.state + cohort.pseudo_gradient
        return server.cloud - velocity, velocity


GRIDS = {
    "β": (lambda beta: federated.AdaBest(beta=beta), (0.2, 0.6, 0.8, 0.9, 0.96)),
    "FedDyn": (federated.FedDyn, (0.02, 0.06, 0.2, 0.6, 2.0)),
    "FedAvgM": (FedAvgM, (0.0, 0.3, 0.6, 0.8, 0.9)),
}


def shrunk(x: np.ndarray) -> np.ndarray:
    """To 14×14 grey pixels, or to 8×8 coloured ones."""
    side = 14 if x.ndim == 3 else 8
    blocks = x.reshape(len(x), side, x.shape[1] // side, side, x.shape[2] // side, -1)
    return blocks.mean(axis=(2, 4), dtype="float32").reshape(len(x), -1)


class Study:
    def __init__(self, path: str) -> None:
        data = tfgda.data.load(path)
        x, test = shrunk(data.train.x), shrunk(data.test.x)
        x, test = ((one - x.mean()) / x.std() for one in (x, test))
        self._train = x[: CLIENTS * EXAMPLES], data.train.y[: CLIENTS * EXAMPLES]
        self.validation, self.test = (x[-HELD_OUT:], data.train.y[-HELD_OUT:]), (test, data.test.y)

    def score(
        self, algorithm: Any, cohort: int, alpha: float | None, seed: int, data: Any
    ) -> float:
        """The mean accuracy toward the end, or NaN if the run diverged."""
        keras.utils.set_random_seed(seed)
        hidden = [keras.layers.Dense(48, "relu") for _ in range(2)]
        last = keras.layers.Dense(int(data[1].max()) + 1)
        model = keras.Sequential([keras.Input(data[0].shape[1:]), *hidden, last])
        model.compile(
            keras.optimizers.SGD(0.1, weight_decay=1e-4, global_clipnorm=10.0),
            keras.losses.SparseCategoricalCrossentropy(from_logits=True),
        )
        if alpha is None:
            clients = federated.partition.iid(*self._train, CLIENTS, seed=seed)
        else:
            clients = federated.partition.dirichlet(*self._train, CLIENTS, alpha=alpha, seed=seed)
        rounds, scores = ROUNDS[cohort], []
        # The rate falls as far as it does in the thesis's 1,200 rounds.
        local = {
            "local_epochs": 2,
            "batch_size": 45,
            "learning_rate_decay": 0.998 ** (1200 / rounds),
        }
        simulation = federated.Simulation(model, algorithm, clients, **local, seed=seed)
        simulation.fit(rounds * 4 // 5, cohort, verbose=0)
        for _ in range(SCORES):
            simulation.fit(rounds // 5 // SCORES, cohort, verbose=0)
            scores.append(np.mean(np.argmax(model(data[0]), axis=1) == data[1]))
        return np.nan if simulation.diverged else 100 * float(np.mean(scores))


def main(path: str) -> None:
    warnings.simplefilter("ignore", RuntimeWarning)
    study = Study(path)
    for setting in itertools.product(ROUNDS, ALPHAS):

        def tested(algorithm: Any, setting: Any = setting) -> np.ndarray:
            return np.array([study.score(algorithm, *setting, seed, study.test) for seed in SEEDS])

        auto = tested(federated.AdaBest(beta="auto"))
        print(f"cohort {setting[0]}, α {setting[1]}: auto", auto.round(1), flush=True)
        for name, (make, grid) in GRIDS.items():
            tuning = [
                study.score(make(one), *setting, TUNING_SEED, study.validation) for one in grid
            ]
            best = grid[int(np.argmax(np.nan_to_num(tuning)))]
            scores = tested(make(best))
            lead = "{:+.1f} ± {:.1f}".format(*mean_and_margin(auto - scores))
            print(
                f"  {name} {best} of {np.round(tuning, 1)}: {scores.round(1)}; auto {lead}",
                flush=True,
            )


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(sys.argv[1])
