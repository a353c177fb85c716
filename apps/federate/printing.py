"""What `tfgda-federate` prints before and after its runs."""

import textwrap
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tfgda.errors import some

from .. import cli, reporting
from . import privacy
from .task import Task, all_of


def data(task: Task) -> None:
    """What was made of the data, for the user to check."""
    deal, labels = task.deal(task.options.seed), task.labels
    train, validation, test = (len(all_of(owned)) for owned in vars(deal).values())
    print(f"{len(deal.train):,} clients: {some(list(map(str, deal.train)), 8)}")
    print(f"{train:,} rows to train, {validation:,} to validate and {test:,} to test")
    positive = f"; {labels.positive} is positive" if labels.positive else ""
    classes = f"{len(labels.names)} classes: {some(labels.names, 8)}{positive}"
    print("The label is a quantity" if labels.regression else classes)
    if not labels.regression:
        counts = np.unique(task.rows.y[all_of(deal.test)], return_counts=True)[1]
        print(f"The commonest class has {counts.max() / counts.sum():.1%} of the test rows")
    for kind, title in (("number", "Numbers"), ("date", "Dates"), ("category", "Categories")):
        if names := [column.name for column in task.rows.columns if column.kind == kind]:
            print(f"{title}: {some(names, 12)}")


def table(results: Mapping[str, dict[str, Any]], metric: str, monitor: str | None) -> None:
    """A row for each algorithm and baseline."""
    first = next(iter(results.values()))
    titles = {metric: metric.replace("_", " "), metric.replace("test_", "test_tuned_"): "tuned"}
    titles |= {"test_auroc": "AUROC"} | ({"scored_round": "best round"} if monitor else {})
    shown = [name for name in titles if name in first]
    clock = ["simulated seconds"] if "simulated_seconds" in first else []
    rows = [
        [
            name,
            *(reporting.figure(own, score) if score in own else "-" for score in shown),
            f"{own['seconds']:.1f}",
            f"{own['bytes'] / 1e6:,.{0 if own['bytes'] >= 1e7 else 1}f}",
            *(
                f"{own['simulated_seconds']:,.0f}" if "simulated_seconds" in own else "-"
                for _ in clock
            ),
        ]
        for name, own in results.items()
    ]
    header = ["algorithm", *map(titles.__getitem__, shown), "seconds", "traffic, MB", *clock]
    reporting.print_table([header, *rows])
    if monitor:
        print(f"Scores are of the best round by {monitor}; time and traffic are of all rounds.")


def conclusion(summaries: Sequence[dict[str, Any]], path: Path) -> None:
    print(f"\nResults are in {path}", flush=True)
    if "epsilon" in summaries[0]:
        print(textwrap.fill(privacy.notice(summaries), 100), flush=True)
    if clamped := sum(summary.get("clamped_values", 0) for summary in summaries):
        print(f"The secure sum clamped {clamped:,} values. Give it a larger bound.", flush=True)
    if left_out := sum(summary.get("clients_left_out", 0) for summary in summaries):
        print(f"{left_out} client updates were not finite and were left out.", flush=True)
    if diverged := [f"{s['algorithm']} (seed {s['seed']})" for s in summaries if s["diverged"]]:
        raise cli.DivergedError(
            f"{', '.join(diverged)} diverged and stopped; model.keras holds weights from "
            "before that. Lower --learning_rate or --global_clipnorm."
        )
