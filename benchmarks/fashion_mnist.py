"""The algorithms on Fashion-MNIST, through the command line: accuracy and peak memory."""

import argparse
import collections
import csv
import os
import statistics
import subprocess
import sys
from pathlib import Path

import numpy as np

from tfgda.intervals import mean_and_margin

ALGORITHMS = ("fedavg", "scaffold", "feddyn", "adabest(beta=0.96)")
# The rest are defaults: the MLP, 100 clients, 10 a round, and the thesis's local settings.
FLAGS = ("--alpha=0.03", "--rounds=200", "--fill_last_batch")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="the folder of IDX files")
    parser.add_argument("output", type=Path, help="a new folder for the runs")
    parser.add_argument("--seeds", type=int, default=2, help="at least 2")
    args = parser.parse_args()
    print(
        "| algorithm | rounds 160 to 200 | rounds 20 to 40 | peak memory, GB |\n|---|--:|--:|--:|"
    )
    for algorithm in ALGORITHMS:
        accuracy, peak = collections.defaultdict(list), 0
        for seed in range(args.seeds):
            folder = args.output / f"{algorithm}_{seed}"
            flags = (
                f"--data={args.data}",
                f"--algorithm={algorithm}",
                f"--seed={seed}",
                f"--output_dir={folder}",
            )
            program = Path(sys.executable).with_name("tfgda-federate")
            process = subprocess.Popen([program, *FLAGS, *flags], stdout=subprocess.DEVNULL)
            _, status, usage = os.wait4(process.pid, 0)
            if status:
                sys.exit(f"{algorithm} failed with seed {seed}.")
            peak = max(peak, usage.ru_maxrss * 1024)
            with (folder / "metrics.csv").open() as file:
                curve = [100 * float(row["test_accuracy"]) for row in csv.DictReader(file)]
            accuracy["late"].append(statistics.fmean(curve[159:200]))
            accuracy["early"].append(statistics.fmean(curve[19:40]))
        cells = ("{:.1f} ± {:.1f}".format(*mean_and_margin(np.array(v))) for v in accuracy.values())
        print(f"| {algorithm} | {' | '.join(cells)} | {peak / 1e9:.2f} |", flush=True)


if __name__ == "__main__":
    main()
