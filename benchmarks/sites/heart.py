"""The heart-disease study with each hospital in its own network namespace. It needs root.

    python benchmarks/sites/heart.py FOLDER

FOLDER has a table for each hospital, with the label `num` and a column that gives the split.
"""

import contextlib
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from tabulate import tabulate

import hosts
from tfgda import runs

FLAGS = "--label_column=num", "--positive_label=>0", "--categorical_columns=cp,restecg"
#: Each with its flags and how often it is run. The noise is secret, and so is new each time.
STUDIES = {
    "plain": ([], 1),
    "secure sum": (["--aggregator=secure_sum"], 1),
    **{f"ε = {one}": ([f"--privacy=rows(epsilon={one})"], 5) for one in (8, 4, 1)},
}


def study(root: Path, data: Path, flags: list[str], network: hosts.Namespaces) -> list[float]:
    deployment, start = hosts.Deployment(root, data, [*FLAGS, *flags], network), time.monotonic()
    with deployment.running():
        pass
    seconds, summary = time.monotonic() - start, runs.read_summary(deployment.run)
    apart = np.nan
    if "epsilon" not in summary:
        apart = hosts.distance(deployment.run, deployment.simulate(data, "--nobaselines"))
    return [
        summary["test_auroc"],
        summary["test_accuracy"],
        summary.get("epsilon", np.nan),
        seconds,
        apart,
    ]


def main() -> None:
    data, rows = Path(sys.argv[1]).resolve(), []
    with contextlib.ExitStack() as stack:
        root = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        network = hosts.Namespaces(sorted(path.stem for path in data.iterdir()), stack)
        for at, (name, (flags, repeats)) in enumerate(STUDIES.items()):
            found = np.array(
                [study(root / f"{at}-{n}", data, flags, network) for n in range(repeats)]
            )
            rows.append([name, *found.mean(axis=0), found[:, 0].min(), found[:, 0].max()])
            print(*rows[-1], flush=True)
    header = "run", "AUROC", "accuracy", "ε", "seconds", "from the simulation", "lowest", "highest"
    print(tabulate(rows, header, "pipe", floatfmt=".3g"))


if __name__ == "__main__":
    main()
