"""`make federation`: a server and four sites on this machine, beside the simulation of their run.

The data is scikit-learn's copy of Breast Cancer Wisconsin (Wolberg, Street and Mangasarian, 1995).
"""

import json
import tempfile
from pathlib import Path

import numpy as np
from sklearn import datasets
from tabulate import tabulate

import hosts

SITES = "north", "east", "south", "west"
FLAGS = "--label_column=malignant", "--model=mlp", "--rounds=20"


def write_tables(folder: Path) -> Path:
    """The sites differ in their tumours' texture, and in size."""
    table = datasets.load_breast_cancer(as_frame=True).frame
    table["malignant"] = 1 - table.pop("target")
    order = np.argsort(table["mean texture"] + np.random.default_rng(0).normal(0, 8, len(table)))
    folder.mkdir()
    for site, rows in zip(SITES, np.split(order.to_numpy(), [190, 340, 460]), strict=True):
        table.iloc[rows].to_csv(folder / f"{site}.csv", index=False)
    return folder


def main() -> None:
    Path("runs").mkdir(exist_ok=True)
    root = Path(tempfile.mkdtemp(prefix="federation-", dir="runs")).resolve()
    data = write_tables(root / "data")
    deployment = hosts.Deployment(root / "hosts", data, FLAGS, hosts.Loopback())
    print(f"Starting a server and {len(SITES)} sites in {deployment.root}", flush=True)
    with deployment.running():
        pass
    print(deployment.log(hosts.SERVER), flush=True)
    pair = deployment.run, deployment.simulate(data, "--nobaselines")
    scores = [json.loads((one / "summary.json").read_bytes())["by_client"] for one in pair]
    rows = [[site, *(own[site]["auroc"] for own in scores)] for site in sorted(SITES)]
    print(tabulate(rows, ["test AUROC", "on separate processes", "simulated"], floatfmt=".4f"))
    print(f"\nThe two models' weights differ by at most {hosts.distance(*pair):.1e}.")


if __name__ == "__main__":
    main()
