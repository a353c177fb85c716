"""Each client's own results in a trial's folder: its scores, and any model of its own."""

from collections.abc import Callable, Hashable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from federated.experiment.setup import Setup
from federated.experiment.task import Owned, all_of
from federated.study.scores import Scoring
from federated.sums import total
from tfgda import files, runs
from tfgda.reports import figures
from tfgda.runs import file_names
from tfgda_settings.federate_checks import FEW_CLIENTS, MOST_NAMED

#: An array for each client, with a row for each of its rows.
ByClient = dict[Hashable, np.ndarray]
PREDICTIONS = "predictions.npz"


def score_mixes(setup: Setup, folder: Path, outputs: ByClient) -> None:
    """For clients without test rows of their own."""
    labels = setup.learner.indices(setup.task.rows.y)
    y, chosen = labels[all_of(setup.deal.test)], _predictions(setup, outputs).argmax(axis=1)
    by_class = {label: {"accuracy": np.mean(chosen[y == label] == label)} for label in np.unique(y)}
    held = {id_: labels[rows] for id_, rows in setup.deal.train.items()}
    write_mixes(folder / "client_mixes.csv", by_class, held)


def write_mixes(
    path: Path, by_class: Mapping[Any, Mapping[str, Any]], labels: Mapping[Hashable, np.ndarray]
) -> None:
    """Each class's test accuracy, weighted as each client's `labels` are."""
    accuracy = np.full(1 + max(*by_class, *(own.max(initial=0) for own in labels.values())), np.nan)
    accuracy[list(by_class)] = [scores["accuracy"] for scores in by_class.values()]
    rows = []
    for id_, own in labels.items():
        tested = accuracy[own][np.isfinite(accuracy[own])]
        mean = tested.mean() if len(tested) else None
        rows.append({"client": id_, "train_examples": len(own), "accuracy": mean})
    runs.write_table(path, rows)


def write_rows(
    path: Path, scores: Mapping[Hashable, Mapping[str, Any]], rows: Mapping[Hashable, np.ndarray]
) -> None:
    table = [
        {"client": figures.cell(id_), "test_examples": len(rows[id_]), **own}
        for id_, own in scores.items()
    ]
    runs.write_table(path, table)


def scoring(setup: Setup, clients: int) -> Scoring:
    labels, names = setup.task.labels, setup.learner.class_names
    positive = names.index(labels.positive) if labels.positive else None
    return Scoring(labels.metric, positive, ranks_all=clients <= FEW_CLIENTS)


def _predictions(setup: Setup, outputs: ByClient) -> np.ndarray:
    # All at once, since whether outputs are probabilities may not show in a few rows.
    return setup.learner.predictions(np.concatenate(list(outputs.values())))


def scores(
    setup: Setup, owned: Owned, outputs: ByClient
) -> tuple[dict[Hashable, dict[str, float]], dict[str, float]]:
    """Each client's, and those of all rows together."""
    how, ends = scoring(setup, len(owned)), np.cumsum(list(map(len, owned.values())))[:-1]
    y = np.split(setup.learner.indices(setup.task.rows.y[all_of(owned)]), ends)
    reports = list(map(how.report, y, np.split(_predictions(setup, outputs), ends)))
    return dict(zip(owned, map(how.figures, reports), strict=True)), how.figures(total(reports))


def write(
    setup: Setup, folder: Path, outputs: ByClient, tuned: ByClient | None = None
) -> dict[str, Any]:
    """Takes the outputs for the test rows. Returns what belongs in the summary."""
    options, test, positive = setup.options, setup.deal.test, setup.task.labels.positive
    rows, pooled = scores(setup, test, outputs)
    saved = {"predictions": _predictions(setup, outputs)}
    if tuned:
        after, together = scores(setup, test, tuned)
        for row, own in zip([*rows.values(), pooled], [*after.values(), together], strict=True):
            row |= {f"tuned_{name}": value for name, value in own.items()}
        saved["tuned"] = _predictions(setup, tuned)
    summary: dict[str, Any] = {f"test_{name}": value for name, value in pooled.items()}
    if not options.hides_clients:
        with files.replacing(folder / PREDICTIONS) as partial:
            np.savez(partial, allow_pickle=False, positions=all_of(test), **saved)
    if options.per_client and not options.hides_clients:
        write_rows(folder / "clients.csv", rows, test)
        if len(rows) <= MOST_NAMED:
            summary["by_client"] = {str(id_): row for id_, row in rows.items()}
    return summary | ({"positive_label": positive} if positive else {})


def save_models(setup: Setup, folder: Path, save: Callable[[Hashable, Path], None]) -> None:
    if len(test := setup.deal.test) <= FEW_CLIENTS:
        (folder / "clients").mkdir(exist_ok=True)
        for id_, name in zip(test, file_names.distinct(list(map(str, test))), strict=True):
            save(id_, folder / "clients" / f"{name}.keras")
