"""What a federation's job says before and after its runs."""

import collections
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from federated.experiment import privacy
from federated.experiment.comparisons import Done
from federated.experiment.task import Task, all_of
from tfgda.errors import some
from tfgda.reports import figures
from tfgda_settings import Federate
from tfgda_settings.federate_checks import AUTO

_MOST_GIVEAWAYS = 5


def data(task: Task) -> None:
    """What was made of the data, for the user to check."""
    deal, labels = task.deal(task.options.seed), task.labels
    train, validation, test = (len(all_of(owned)) for owned in vars(deal).values())
    print(f"{len(deal.train):,} clients: {some(list(map(str, deal.train)), 8)}")
    print(f"{train:,} rows to train, {validation:,} to validate and {test:,} to test")
    positive = f"; {labels.positive} is positive" if labels.positive else ""
    classes = f"{len(labels.names)} classes: {some(labels.names, 8)}{positive}"
    other = "The label is a quantity" if labels.regression else "The next character is predicted"
    if labels.survival:
        other = (
            f"Survival: {task.rows.y['event'].sum():,} of {len(task.rows.y):,} rows have the event"
        )
    print(classes if labels.names else other)
    roles = task.rows.roles
    if "positive" in roles:
        what = "An event" if labels.survival else "Class 1"
        print(f"{what} is where {roles['label']} is {roles['positive']}")
    if "split" in roles:
        print(f"The column {roles['split']} gives the split")
    if deal.test and not deal.test.keys() & {None, *deal.train} and not task.options.folds:
        print(f"Held out for testing: {some(list(map(str, deal.test)), 8)}")
    if labels.names:
        counts = np.unique(task.rows.y[all_of(deal.test)], return_counts=True)[1]
        print(f"The commonest class has {counts.max() / counts.sum():.1%} of the test rows")
    for kind, title in (("number", "Numbers"), ("date", "Dates"), ("category", "Categories")):
        if names := [column.name for column in task.rows.columns if column.kind == kind]:
            print(f"{title}: {some(names, 12)}")
    for line in _giveaways(task):
        print(line)


def _giveaways(task: Task) -> Iterator[str]:
    for name, share in list(task.giveaways.items())[:_MOST_GIVEAWAYS]:
        yield (
            f"The column {name!r} alone explains {share:.0%} of the label. If it is not known when "
            "you predict, add it to --drop_columns."
        )


def title(training: str, options: Federate) -> str:
    """A solved model is no algorithm's work."""
    name, is_solved = options.algorithm[0].text, options.exact or options.model == AUTO
    is_only = is_solved and len(options.algorithm) == 1 and training.startswith(name)
    return f"federated{training.removeprefix(name)}" if is_only else training


def chosen(summaries: Sequence[Mapping[str, Any]], options: Federate) -> Iterator[str]:
    """Takes those of one algorithm's trials."""
    counts, solved = collections.Counter[str](), [one for one in summaries if "own_weights" in one]
    for summary in solved:
        kind = f"a network, trained by {summary['algorithm']}"
        kind = (
            "a linear model, solved from the clients' sums"
            if summary["model"] == "linear"
            else kind
        )
        own = summary["own_weights"]
        counts[f"{kind}, with each client's own {own}" if own else kind] += 1
    for kind, count in counts.most_common():
        often = f", in {count} of {len(solved)} runs" * (len(solved) > 1)
        yield f"{'The model is' if options.exact else 'Validation chose'} {kind}{often}."
    if options.model == AUTO and any(one["model"] == "linear" for one in solved):
        yield "The learning curves are those of the network that was tried."


def about_models(task: Task, done: Sequence[Done]) -> Iterator[str]:
    """Takes the trials of one algorithm."""
    options = task.options
    yield from chosen([one.summary for one in done], options)
    if options.folds:
        first = "model.keras and the test_ scores of summary.json are of the first"
        yield f"Each row was tested in one of {options.folds} folds; {first}."
    yield from _giveaways(task)


def table(results: Mapping[str, dict[str, Any]], metric: str, options: Federate) -> list[list[str]]:
    """A row for each algorithm and baseline."""
    first = next(iter(results.values()))
    titles = {
        metric: metric.replace("_", " ").replace("c index", "C-index"),
        metric.replace("test_", "test_tuned_"): "tuned",
    }
    titles |= {"test_auroc": "AUROC"} | (
        {"scored_round": "best round"} if _by_round(options) else {}
    )
    shown = [name for name in titles if name in first]
    clock = ["simulated seconds"] if "simulated_seconds" in first else []
    rows = [
        [
            title(name, options),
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


def _by_round(options: Federate) -> bool:
    return bool(options.monitor) and not (options.exact or options.model == AUTO)


def notes(summaries: Sequence[dict[str, Any]], options: Federate) -> Iterator[str]:
    if _by_round(options):
        best = f"the best round by {options.monitor}"
        yield f"Scores are of {best}; time and traffic are of all rounds."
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
