"""Each client's own results in a trial's folder: its scores, and any model of its own."""

import dataclasses
from collections.abc import Callable, Collection, Hashable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from federated.experiment import scores
from federated.experiment.learner import Learner
from federated.simulation import Simulation
from tfgda import runs
from tfgda.reports import figures
from tfgda.runs import file_names
from tfgda_settings.federate_checks import FEW_CLIENTS


def write_mixes(
    path: Path, by_class: Mapping[Any, Mapping[str, Any]], labels: Mapping[Hashable, np.ndarray]
) -> None:
    """For clients without test rows: each class's test accuracy, weighted as their `labels` are."""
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


@dataclasses.dataclass(frozen=True)
class ClientReport:
    simulation: Simulation
    learner: Learner
    trained: Collection[Hashable]
    test: Mapping[Hashable, tuple[np.ndarray, np.ndarray]]
    personal: bool  # whether clients have layers of their own

    def _weights_of(self, client: Hashable, tuning_epochs: int = 0) -> list[np.ndarray]:
        """A client that only has test rows gets the shared model."""
        if client not in self.trained:
            return self.simulation.get_weights()
        return self.simulation.get_client_weights(client, tuning_epochs)

    def scores(self, positive: str | None) -> tuple[dict[Hashable, Any], dict[str, Any]]:
        """Each client's, and those of all rows together."""
        weights_of = self._weights_of if self.personal else None
        return scores.of_clients(self.learner, self.test, weights_of, positive)

    def write_scores(self, path: Path, positive: str | None, tuning_epochs: int) -> dict[str, Any]:
        """Returns what belongs in the summary."""
        rows, pooled = self.scores(positive)
        if tuning_epochs:
            tuned, together = scores.of_clients(
                self.learner, self.test, lambda id_: self._weights_of(id_, tuning_epochs), positive
            )
            for row, after in zip(
                [*rows.values(), pooled], [*tuned.values(), together], strict=True
            ):
                row |= {f"tuned_{name}": value for name, value in after.items()}
        write_rows(path, rows, {id_: y for id_, (_, y) in self.test.items()})
        summary: dict[str, Any] = {f"test_{name}": value for name, value in pooled.items()}
        if len(rows) <= FEW_CLIENTS:
            summary["by_client"] = {str(id_): row for id_, row in rows.items()}
        return summary | ({"positive_label": positive} if positive else {})

    def save_models(self, folder: Path, save: Callable[[Path], None]) -> None:
        """`save` writes the Keras model as it is then."""
        if not self.personal or len(self.test) > FEW_CLIENTS:
            return
        folder.mkdir(exist_ok=True)
        names, model = file_names.distinct(list(map(str, self.test))), self.learner.model
        for id_, name in zip(self.test, names, strict=True):
            model.set_weights(self._weights_of(id_))
            save(folder / f"{name}.keras")
        model.set_weights(self.simulation.get_weights())
