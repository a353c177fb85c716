"""What a checkpoint of AdaBest on the MLP costs, by how many clients have state or changed."""

import statistics
import tempfile
import time
from pathlib import Path
from unittest import mock

import keras
import numpy as np

import federated
import tfgda
from tfgda.checkpoints.folder import CheckpointFolder


def main() -> None:
    print("| clients with state | changed | MB written | seconds |\n|--:|--:|--:|--:|")
    save, costs = CheckpointFolder.save, []

    def timed(folder: CheckpointFolder, *arguments: object) -> None:
        before, started = set(folder.path.iterdir()), time.perf_counter()
        save(folder, *arguments)
        seconds = time.perf_counter() - started
        costs.append((sum(p.stat().st_size for p in set(folder.path.iterdir()) - before), seconds))

    for clients in (100, 2000):
        model = tfgda.models.mlp((784,), 10)
        model.compile("sgd", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
        x = np.random.default_rng(0).normal(size=(2 * clients, 784))
        population = federated.partition.iid(x, np.arange(len(x)) % 10, clients)
        simulation = federated.Simulation(model, federated.AdaBest(), population)
        simulation.fit(1, verbose=0)
        for changed in (10, 100) if clients > 100 else (10,):
            with tempfile.TemporaryDirectory() as folder:
                options = {"checkpoint_dir": Path(folder), "checkpoint_freq": 1, "verbose": 0}
                with mock.patch.object(CheckpointFolder, "save", timed):
                    simulation.fit(simulation.rounds + 9, changed, **options)
            size, seconds = map(statistics.median, zip(*costs[-9:], strict=True))
            print(f"| {clients:,} | {changed} | {size / 1e6:.1f} | {seconds:.3f} |", flush=True)


if __name__ == "__main__":
    main()
