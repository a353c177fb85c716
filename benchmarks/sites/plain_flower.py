"""FedAvg on a Keras model as a plain Flower app, over TLS.

Its clients stay alive, which is Flower's quickest form. A SuperNode starts a process for each
message, and asks for messages every three seconds.

    plain_flower.py ADDRESS FOLDER ROUNDS SITES    the server, which prints when each round ended
    plain_flower.py ADDRESS FOLDER FILE            a site
"""

import json
import os
import sys
import time
from pathlib import Path
from typing import Any

os.environ.update(FLWR_TELEMETRY_ENABLED="0", FLWR_DISABLE_UPDATE_CHECK="1")

import flwr
import keras
import numpy as np

import tfgda

EPOCHS, BATCH = 5, 45


class Site(flwr.client.NumPyClient):
    def __init__(self, path: str) -> None:
        self._data = data = dict(np.load(path))
        self._model = tfgda.models.mlp(data["x_train"].shape[1:], 10)
        loss = keras.losses.SparseCategoricalCrossentropy(True)
        self._model.compile(keras.optimizers.SGD(0.1), loss, metrics=["accuracy"], jit_compile=True)

    def get_parameters(self, config: Any) -> list[np.ndarray]:
        return self._model.get_weights()

    def fit(self, parameters: list[np.ndarray], config: Any) -> tuple[Any, int, Any]:
        self._model.set_weights(parameters)
        x, y = self._data["x_train"], self._data["y_train"]
        # Quicker than `fit`, which makes a pipeline in each call.
        for _ in range(EPOCHS):
            for rows in np.random.default_rng().permutation(len(y)).reshape(-1, BATCH):
                self._model.train_on_batch(x[rows], y[rows])
        return self._model.get_weights(), len(y), {}

    def evaluate(self, parameters: list[np.ndarray], config: Any) -> tuple[float, int, Any]:
        self._model.set_weights(parameters)
        held = [(self._data[f"x_{part}"], self._data[f"y_{part}"]) for part in ("val", "test")]
        scores = [self._model.test_on_batch(x, y) for x, y in held]
        return float(scores[0][0]), len(held[0][1]), {}


def serve(address: str, folder: Path, rounds: int, sites: int) -> None:
    ends: list[float] = []
    strategy = flwr.server.strategy.FedAvg(
        min_fit_clients=sites,
        min_evaluate_clients=sites,
        min_available_clients=sites,
        evaluate_fn=lambda *_: ends.append(time.time()),
    )
    certificate, key = ((folder / name).read_bytes() for name in ("certificate.pem", "key.pem"))
    flwr.server.start_server(
        server_address=address,
        config=flwr.server.ServerConfig(rounds),
        strategy=strategy,
        certificates=(certificate, certificate, key),
    )
    print(json.dumps(ends[1:]))


if __name__ == "__main__":
    address, folder, *rest = sys.argv[1:]
    if rest[1:]:
        serve(address, Path(folder), *map(int, rest))
    else:
        trusted, site = Path(folder, "certificate.pem").read_bytes(), Site(rest[0]).to_client()
        flwr.client.start_client(server_address=address, client=site, root_certificates=trusted)
