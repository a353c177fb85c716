"""What each algorithm costs over FedAvg, and each lowering over the one that "auto" picks.

The simulations take turns in one process, so that a machine's changing speed touches all alike.
"""

import dataclasses
import statistics
import time

import federated
from federated.runtime import backend
from run_tfgda import simulate
from workloads import WORKLOADS


def print_ratios(
    title: str, simulations: dict[str, federated.Simulation], turns: int, rounds: int
) -> None:
    """Ratios are to the first simulation: the median, over the turns, of each turn's ratio."""
    seconds: dict[str, list[float]] = {name: [] for name in simulations}
    for simulation in simulations.values():
        simulation.fit(1, verbose=0)
    for _ in range(turns):
        for name, simulation in simulations.items():
            started = time.perf_counter()
            simulation.fit(rounds, verbose=0)
            seconds[name].append(time.perf_counter() - started)
    base = next(iter(seconds.values()))
    ratios = {
        name: statistics.median(a / b for a, b in zip(own, base, strict=True))
        for name, own in seconds.items()
    }
    print(
        f"{title}: {', '.join(f'{name} {ratio:.2f}' for name, ratio in ratios.items())}", flush=True
    )


def main() -> None:
    mlp, cnn = WORKLOADS["mlp"], WORKLOADS["cnn"]
    names = ("FedAvg", "AdaBest", "FedSAM", "FedProx", "FedDyn", "Scaffold", "ScaffoldM")
    print_ratios("MLP", {name: simulate(mlp, getattr(federated, name)()) for name in names}, 21, 3)
    print_ratios(
        "CNN", {name: simulate(cnn, getattr(federated, name)()) for name in names[:3]}, 5, 1
    )
    small_kernels = dataclasses.replace(WORKLOADS["cnn3x3"], population=50)
    for title, workload, turns in (
        ("MLP", mlp, 21),
        ("CNN", cnn, 2),
        ("3×3 CNN", small_kernels, 2),
    ):
        automatic = simulate(workload, federated.FedAvg())
        others = {
            lowering: simulate(workload, federated.FedAvg(), lowering=lowering)
            for lowering in backend.lowerings
            if lowering not in ("eager", automatic.lowering)
        }
        print_ratios(title, {f"auto ({automatic.lowering})": automatic, **others}, turns, 1)


if __name__ == "__main__":
    main()
