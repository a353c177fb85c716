"""Runs the table of algorithms, and keeps each task's rows in `results/`.

    python benchmarks/algorithms/run.py DATA RUNS first_pass|rivals|default|personal [TASK ...]

DATA is the folder that `tasks.py` describes. With the same RUNS folder it resumes. Results were
made on one core (`taskset -c 0`), since the number of cores changes the rounding.
"""

import argparse
import warnings
from pathlib import Path
from typing import Any

import pandas as pd
import tasks

import federated
import tfgda
from tfgda_settings.federate_checks import ALGORITHMS

RESULTS = Path(__file__).with_name("results")
OURS, PERSONAL = "adastride", ["ditto", "fedrep"]
#: The two baselines, and the three whose papers report the largest leads.
_ALWAYS = ("fedavg", "adabest", "fedspeed", "fedsmoo", "fedgmt")
#: These have no server, need adapters, or need clients of one size.
_APART = ("dmsgd", "ffa_lora", "fedex_lora", "scaffold_m")
FIRST_PASS, _FIELD = ("fashion_10", "shakespeare"), 10
TASKS = {"first_pass": FIRST_PASS, "personal": ("fashion_10", "heart")}
_KEPT = [
    *("algorithm", "tuned", "learning_rate", "seeds", "diverged", "test_accuracy"),
    *("test_accuracy_sd", "worst_tenth_accuracy", "traffic_mb"),
]


def field() -> list[str]:
    """Those that are always in it, and the best others by validation in the first pass."""
    found = pd.concat(pd.read_csv(RESULTS / f"first_pass_{task}.csv") for task in FIRST_PASS)
    ranked = found.groupby("algorithm")["val_accuracy"].mean().sort_values(ascending=False)
    return [*dict.fromkeys([*_ALWAYS, *ranked.index])][:_FIELD]


def _table(settings: dict[str, Any], algorithms: list[str], **more: Any) -> pd.DataFrame:
    call = {"algorithm": algorithms, "scored": "average", **settings, **more}
    return tfgda.table(federated.federate, **call).table


def rows(stage: str, task: str, data: Path, runs: Path) -> pd.DataFrame:
    own = {"first_pass": "rivals"}.get(stage, stage)  # the rivals go on from their first pass
    settings = tasks.settings(task, data) | {"output_dir": runs / own / task}
    grid = {"learning_rate": list(tasks.RATES[task])}
    if stage == "first_pass":
        everyone = [name for name in ALGORITHMS if name not in (OURS, *PERSONAL, *_APART)]
        _table(settings, everyone, vary=grid, seeds=1)
        tried = pd.read_csv(settings["output_dir"] / "tuning.csv")
        return tried.groupby("algorithm", as_index=False)["val_accuracy"].max().fillna(0)
    if stage == "default":
        # Seed 0 tunes the rivals, whose fresh seeds these are too.
        return _table(settings, [OURS], seed=1).assign(tuned=False).reindex(columns=_KEPT)
    if stage == "personal":
        return _table(settings, ["fedavg", *PERSONAL], vary=grid).assign(tuned=True)[_KEPT]
    untuned = _table(settings, field(), vary={"learning_rate": grid["learning_rate"][:1]})
    tuned = _table(settings, field(), vary=grid)
    return pd.concat([untuned.assign(tuned=False), tuned.assign(tuned=True)])[_KEPT]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("runs", type=Path)
    parser.add_argument("stage", choices=("first_pass", "rivals", "default", "personal"))
    parser.add_argument("tasks", nargs="*")
    args = parser.parse_args()
    warnings.filterwarnings("ignore", ".*(diverged|not finite|no rows)")
    RESULTS.mkdir(exist_ok=True)
    for task in args.tasks or TASKS.get(args.stage, tasks.TITLES):
        found = rows(args.stage, task, args.data, args.runs)
        found.round(4).to_csv(RESULTS / f"{args.stage}_{task}.csv", index=False)


if __name__ == "__main__":
    main()
