"""How a round's time and memory follow the population, the cohort and the clients' sizes.

AdaBest trains a 60-200-10 network on synthetic clients, whose data is made when a round needs it.
Simulations that are compared take turns in one process, so a machine's changing speed touches all.
"""

import argparse
import multiprocessing
import resource
import shutil
import statistics
import tempfile
import time
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np

import federated
from federated.runtime import backend

FEATURES, CLASSES, EXAMPLES, BATCH_SIZE, COHORT = 60, 10, 50, 10, 100
TRUTH = np.random.default_rng(0).standard_normal((FEATURES, CLASSES), "float32")


def simulate(sizes: Sequence[int], **options: Any) -> federated.Simulation:
    def load(client: int) -> tuple[np.ndarray, np.ndarray]:
        rng = np.random.default_rng(client)
        x = rng.standard_normal((sizes[client], FEATURES), "float32")
        x += rng.standard_normal(FEATURES, "float32")
        return x, (x @ TRUTH).argmax(axis=1)

    keras.utils.set_random_seed(0)
    hidden, last = keras.layers.Dense(200, "relu"), keras.layers.Dense(CLASSES)
    model = keras.Sequential([keras.Input((FEATURES,)), hidden, last])
    model.compile(
        "sgd", keras.losses.SparseCategoricalCrossentropy(from_logits=True), metrics=["accuracy"]
    )
    clients = federated.LazyClients(load, sizes)
    algorithm = federated.AdaBest(beta=0.5)
    return federated.Simulation(model, algorithm, clients, batch_size=BATCH_SIZE, **options)


def seconds_of(simulation: federated.Simulation, rounds: int, cohort: int) -> float:
    started = time.perf_counter()
    simulation.fit(rounds, cohort, verbose=0)
    return (time.perf_counter() - started) / rounds


def compare(title: str, pairs: Sequence[tuple[Any, int]], turns: int, rounds: int) -> None:
    """Of two simulations, each with its cohort: the second's time over the first's."""
    for simulation, cohort in pairs:
        simulation.fit(1, cohort, verbose=0)
    times = [[seconds_of(one, rounds, cohort) for one, cohort in pairs] for _ in range(turns)]
    first, second = np.mean(times, axis=0)
    median = statistics.median(b / a for a, b in times)
    print(f"{title}: {second:.3f} s / {first:.3f} s = {second / first:.2f} (median {median:.2f})")


def peak_gb() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9


def million(options: dict[str, Any]) -> None:
    folder = tempfile.gettempdir()
    before = shutil.disk_usage(folder).used
    small, large = (simulate([EXAMPLES] * clients, **options) for clients in (1000, 1_000_000))
    compare("1,000,000 clients over 1,000", [(small, COHORT), (large, COHORT)], 20, 50)
    disk = (shutil.disk_usage(folder).used - before) / 1e9
    accuracy = large.fit(1, COHORT, verbose=0).history["accuracy"][0]
    print(f"  {large.rounds} rounds of both: memory {peak_gb():.2f} GB, disk {disk:.2f} GB")
    print(f"  training accuracy {accuracy:.3f}")


def cohorts(options: dict[str, Any]) -> None:
    budget = federated.StateBudget(device_gb=0, memory_gb=0)
    simulation = simulate([EXAMPLES] * 100_000, **options, state_budget=budget)
    for cohort in (COHORT, 10 * COHORT, 100 * COHORT):
        simulation.fit(2, cohort, verbose=0)
        print(f"  with all state on disk, memory after cohorts of {cohort:,}: {peak_gb():.2f} GB")
    pairs = [(simulate([EXAMPLES] * 10_000, **options), size) for size in (COHORT, 10 * COHORT)]
    for simulation, _ in pairs:  # so that in both, every client has a state to fetch
        simulation.fit(1, verbose=0)
    compare("1,000 a round over 100", pairs, 12, 2)


def power_law(options: dict[str, Any]) -> None:
    """Pareto sizes with exponent 1.5, against equal ones with as many steps in all."""
    quantiles = (np.arange(1000) + 0.5) / 1000
    steps = np.round(2 * quantiles ** (-1 / 1.5)).astype(int)
    equal = np.full(1000, steps.sum() // 1000) + (np.arange(1000) < steps.sum() % 1000)
    pairs = [(simulate((BATCH_SIZE * own).tolist(), **options), COHORT) for own in (equal, steps)]
    compare(f"{steps.min()} to {steps.max()} steps over {steps.mean():.1f} each", pairs, 20, 5)


def main() -> None:
    parts = {part.__name__: part for part in (million, cohorts, power_law)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--lowering", default="auto")
    args = parser.parse_args()
    print(f"{backend.name}, lowering {args.lowering}", flush=True)
    for name in args.parts:
        # A process for each, so that its peak of memory is its own.
        context, options = multiprocessing.get_context("spawn"), {"lowering": args.lowering}
        process = context.Process(target=parts[name], args=[options])
        process.start()
        process.join()
        if process.exitcode:
            raise SystemExit(process.exitcode)


if __name__ == "__main__":
    main()
