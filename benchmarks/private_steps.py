"""A local step under row privacy, as a multiple of a plain one: the MLP on 784 inputs.

python benchmarks/private_steps.py
"""

import statistics

import keras
import numpy as np

import federated
import tfgda


def seconds(batch_size: int, privacy: federated.RowPrivacy | None) -> float:
    """Of a step, in rounds of one client with 500 of them."""
    rng, model = np.random.default_rng(0), tfgda.models.mlp((784,), 10)
    model.compile(keras.optimizers.SGD(0.01), keras.losses.SparseCategoricalCrossentropy(True))
    clients = {0: (rng.random((6000, 784), "float32"), rng.integers(10, size=6000))}
    simulation = federated.Simulation(
        model, federated.FedAvg(), clients, local_steps=500, batch_size=batch_size, privacy=privacy
    )
    return statistics.median(simulation.fit(7, verbose=0).history["seconds"][2:]) / 500


if __name__ == "__main__":
    for size in (45, 256):
        plain, private = seconds(size, None), seconds(size, federated.RowPrivacy(4))
        print(f"batches of {size}: {1e6 * plain:.0f} µs plain, {private / plain:.2f}× private")
