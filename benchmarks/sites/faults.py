"""Kills sites and the server at random, and cuts a site off, each in its own network namespace.

The weights must then be those of a simulation with the same cohorts. It needs root.

    python benchmarks/sites/faults.py [--kills=20] [FLAG of tfgda-server ...]
"""

import argparse
import collections
import contextlib
import random
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd

import demo
import hosts
from tfgda import runs

# No round is scored before the last, so that the last is the one that is compared.
ROUNDS = 1500
FLAGS = *demo.FLAGS[:2], f"--rounds={ROUNDS}", f"--validation_freq={ROUNDS}", "--deadline=20"


def rounds_of(deployment: hosts.Deployment, site: str) -> int:
    log = deployment.root / site / "sent.jsonl"
    return log.read_text(encoding="utf-8").count('"kind": "round"') if log.exists() else 0


def wait_for_rounds(deployment: hosts.Deployment, sites: list[str], count: int) -> None:
    before = {site: rounds_of(deployment, site) for site in sites}
    while any(rounds_of(deployment, site) < before[site] + count for site in sites):
        if not deployment.is_running():
            sys.exit("The run ended before all faults were made. Raise ROUNDS.")
        time.sleep(0.02)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=20)
    (args, flags), rng = parser.parse_known_args(), random.Random(0)
    with contextlib.ExitStack() as stack:
        root = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        data, network = demo.write_tables(root / "data"), hosts.Namespaces(demo.SITES, stack)
        deployment = hosts.Deployment(root / "hosts", data, [*FLAGS, *flags], network)
        killed = rng.choices([hosts.SERVER, *demo.SITES], [2, 1, 1, 1, 1], k=args.kills)
        with deployment.running():
            wait_for_rounds(deployment, deployment.sites, 2)
            cut, *others = deployment.sites
            network.cut(cut, is_cut=True)
            wait_for_rounds(deployment, others, 10)
            network.cut(cut, is_cut=False)
            for host in killed:
                wait_for_rounds(deployment, deployment.sites, 1)
                time.sleep(rng.uniform(0, 0.3))
                deployment.kill(host)
                deployment.start(host)
        cohorts = pd.read_csv(deployment.run / "cohorts.csv").groupby("round").size()
        apart = hosts.distance(deployment.run, deployment.simulate(data, "--nobaselines"))
        at_sites = max(hosts.distance(deployment.run, deployment.root / s) for s in demo.SITES)
        print(f"Kills: {dict(collections.Counter(killed))}")
        print(f"Rounds by their number of sites: {cohorts.value_counts().to_dict()}")
        print(f"The model is of round {runs.read_summary(deployment.run)['scored_round']}.")
        print(f"It is {apart:.1e} from the simulation's, and {at_sites:.1e} from the sites'.")
    sys.exit(int(max(apart, at_sites) > 1e-5))


if __name__ == "__main__":
    main()
