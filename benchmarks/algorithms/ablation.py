"""AdaStride without each of its parts, on the validation data of the tasks that designed it.

python benchmarks/algorithms/ablation.py DATA RUNS [TASK ...]
"""

import sys
from pathlib import Path

import pandas as pd
import run
import tasks

import federated
from tfgda import runs

SEEDS = 2
#: A rate that is not found is the command's default for a network of one's own.
WITHOUT = {
    "nothing": ({}, {}),
    "the average": ({}, {"scored": "aggregate"}),
    "the look-ahead": ({"_most_beta": 0.0}, {}),
    "the flattening": ({"_flattening": 0.0}, {}),
    "the longer server step": ({"_lengthening": 0.0}, {}),
    "the offset": ({"_offset": 0.0}, {}),
    "the limit on a step": ({"_longest": 1e6}, {}),
    "its own rate": ({}, {"learning_rate": 0.1}),
}


def main(data: str, folder: str, *names: str) -> None:
    for task in names or tasks.DESIGN:
        settings, rows = tasks.settings(task, Path(data)) | {"seed": 200, "seeds": SEEDS}, []
        for part, (constants, more) in WITHOUT.items():
            path = Path(folder, "ablation", task, part)
            kind = type("Ablated", (federated.AdaStride,), constants | {"__module__": __name__})
            federated.federate(**settings, **more, algorithm=kind, output_dir=path, verbose=0)
            scores = [summary["val_accuracy"] for summary in runs.summaries_in(path)]
            rows.append({"without": part, "val_accuracy": sum(scores) / SEEDS})
        pd.DataFrame(rows).round(4).to_csv(run.RESULTS / f"ablation_{task}.csv", index=False)


if __name__ == "__main__":
    main(*sys.argv[1:])
