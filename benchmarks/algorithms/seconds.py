"""The seconds of a run's rounds, once compiled. The algorithms take turns, on an idle machine.

python benchmarks/algorithms/seconds.py DATA
"""

import statistics
import sys
import warnings
from pathlib import Path

import pandas as pd
import run
import tasks

from federated.experiment.setup import Setup
from federated.experiment.task import Task
from federated.experiment.trial import Trial
from tfgda_settings import Federate

#: All algorithms are timed on these. On the others, only the default beside FedAvg.
WHOLE = ("fashion_10", "cifar")
_TURNS, _ROUNDS = 7, 2


def main(data: str) -> None:
    warnings.simplefilter("ignore")
    rows = []
    for name in tasks.TITLES:
        settings, simulations = tasks.settings(name, Path(data)), {}
        for algorithm in [run.OURS, *(run.field() if name in WHOLE else ["fedavg"])]:
            task = Task(Federate.read(settings | {"algorithm": algorithm}))
            simulations[algorithm] = Trial(Setup(task.options, task, task.deal(0))).simulation
        seconds: dict[str, list[float]] = {algorithm: [] for algorithm in simulations}
        for _ in range(1 + _TURNS):
            for algorithm, simulation in simulations.items():
                history = simulation.fit(_ROUNDS, task.options.clients_per_round, verbose=0).history
                seconds[algorithm].append(statistics.fmean(history["seconds"]))
        for algorithm, own in seconds.items():
            # All have the same cohorts in a turn, and the first turn compiles.
            ratios = [a / b for a, b in zip(own[1:], seconds["fedavg"][1:], strict=True)]
            total = settings["rounds"] * statistics.median(own[1:])
            rows.append([name, algorithm, total, statistics.median(ratios)])
    found = pd.DataFrame(rows, columns=["task", "algorithm", "seconds", "ratio"])
    found.round(2).to_csv(run.RESULTS / "seconds.csv", index=False)


if __name__ == "__main__":
    main(*sys.argv[1:])
