"""What privacy and the other parts add to a round of the MLP benchmark.

The ten clients of a round are drawn from 100, so that a private cohort's size varies as it would.
"""

import dataclasses
import statistics
import time

import federated
from federated import aggregators, compression
from run_tfgda import simulate
from workloads import WORKLOADS

TURNS, ROUNDS = 15, 8
PARTS = {
    "plain mean": {},
    "fixed clip and noise": {"privacy": federated.Privacy(noise_multiplier=1, clip=0.05)},
    "adaptive clip and noise": {
        "privacy": federated.Privacy(noise_multiplier=0.1, clip=0.05, quantile=0.5)
    },
    "secure sum": {"aggregator": aggregators.SecureSum()},
    "median": {"aggregator": aggregators.Median()},
    "Krum": {"aggregator": aggregators.Krum()},
    "2 bits": {"compression": compression.Quantize()},
    "top 4%": {"compression": compression.TopK()},
    "PowerSGD": {"compression": compression.PowerSGD()},
    "buffer": {"conditions": federated.Conditions(buffer=10)},
}


def main() -> None:
    work = dataclasses.replace(WORKLOADS["mlp"], population=100)
    runs = {name: simulate(work, federated.FedAvg(), **parts) for name, parts in PARTS.items()}
    seconds: dict[str, list[float]] = {name: [] for name in runs}
    for turn in range(-2, TURNS):  # the first turns compile
        for name, run in runs.items():
            started = time.perf_counter()
            run.fit(ROUNDS, work.cohort, verbose=0)
            seconds[name] += [(time.perf_counter() - started) / ROUNDS] * (turn >= 0)
    base = seconds["plain mean"]
    print(f"plain mean: {statistics.median(base):.4f} s a round")
    for name, own in list(seconds.items())[1:]:
        ratios = [a / b for a, b in zip(own, base, strict=True)]
        print(f"{name}: {statistics.median(ratios):.2f}")


if __name__ == "__main__":
    main()
