"""What a federation's job says before and after its runs."""

import textwrap
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from federated.experiment import privacy
from federated.experiment.task import Task, all_of
from tfgda.errors import some
from tfgda.reports import figures


def data(task: Task) -> None:
    """What was made of the data, for the user to check."""
    deal, labels = task.deal(task.options.seed), task.labels
    train, validation, test = (len(all_of(owned)) for owned in vars(deal).values())
    print(f"{len(deal.train):,} clients: {some(list(map(str, deal.train)), 8)}")
    print(f"{train:,} rows to train, {validation:,} to validate and {test:,} to test")
    positive = f"; {labels.positive} is positive" if labels.positive else ""
    classes = f"{len(labels.names)} classes: {some(labels.names, 8)}{positive}"
    other = "The label is a quantity" if labels.regression else "The next character is predicted"
    print(classes if labels.names else other)
    if labels.names:
        counts = np.unique(task.rows.y[all_of(deal.test)], return_counts=True)[1]
        print(f"The commonest class has {counts.max() / counts.sum():.1%} of the test rows")
    for kind, title in (("number", "Numbers"), ("date", "Dates"), ("category", "Categories")):
        if names := [column.name for column in task.rows.columns if column.kind == kind]:
            print(f"{title}: {some(names, 12)}")


def table(
    results: Mapping[str, dict[str, Any]], metric: str, monitor: str | None
) -> list[list[str]]:
    """A row for each algorithm and baseline."""
    first = next(iter(results.values()))
    titles = {metric: metric.replace("_", " "), metric.replace("test_", "test_tuned_"): "tuned"}
    titles |= {"test_auroc": "AUROC"} | ({"scored_round": "best round"} if monitor else {})
    shown = [name for name in titles if name in first]
    clock = ["simulated seconds"] if "simulated_seconds" in first else []
    rows = [
        [
            name,
            *(figures.figure(own, score) if score in own else "-" for score in shown),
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
    return [header, *rows]


def notes(summaries: Sequence[dict[str, Any]], monitor: str | None) -> Iterator[str]:
    if monitor:
        yield f"Scores are of the best round by {monitor}; time and traffic are of all rounds."
    if "epsilon" in summaries[0]:
        yield textwrap.fill(privacy.notice(summaries), 100)
    if clamped := sum(summary.get("clamped_values", 0) for summary in summaries):
        yield f"The secure sum clamped {clamped:,} values. Give it a larger bound."
    if left_out := sum(summary.get("clients_left_out", 0) for summary in summaries):
        yield f"{left_out} client updates were not finite and were left out."


def failure(summaries: Sequence[dict[str, Any]]) -> str | None:
    if not (
        diverged := [f"{s['algorithm']} (seed {s['seed']})" for s in summaries if s["diverged"]]
    ):
        return None
    return (
        f"{', '.join(diverged)} diverged and stopped; model.keras holds weights from before that. "
        "Lower --learning_rate or --global_clipnorm."
    )
