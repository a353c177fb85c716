"""The run folder of a `Simulation.fit`."""

import contextlib
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import keras

from federated.execution.federation import Federation
from federated.fitting.recorder import Recorder
from federated.population import examples
from federated.runtime import backend
from tfgda import files, plots, runs, saving
from tfgda.errors import InputError
from tfgda_settings import objects, records
from tfgda_settings.federate_checks import ALGORITHMS

#: These differ between the seeds of one setting.
_NO_SETTINGS = ("seed", "the algorithm", "the digest")


def name_of(algorithm: Any) -> str:
    """As a command names it, such as adabest(beta=0.9)."""
    try:
        return str(objects.text_of(algorithm, ALGORITHMS))
    except InputError:
        return repr(algorithm)


class Output:
    """Making one refuses a folder that holds other data. `notes` go into the saved model."""

    def __init__(self, federation: Federation, path: Path, notes: Mapping[str, Any]) -> None:
        self._federation, self.path, self._notes = federation, path, notes
        if not (path / records.RUN).exists():
            # A run that was killed as it began has only claimed its checkpoints' folder.
            inner = [*path.iterdir()] if path.is_dir() else []
            runs.check_unused(path / "checkpoint" if inner == [path / "checkpoint"] else path)
        elif "settings" not in records.read(path / records.RUN, None):
            raise InputError(f"{path} holds the run of a command. Choose a new output_dir.")
        elif (path / "summary.json").exists() and not any(path.glob("checkpoint/state_*")):
            raise InputError(
                f"{path} holds a run without its checkpoints. Choose a new output_dir."
            )

    @contextlib.contextmanager
    def opened(
        self, described: Mapping[str, str], rounds: int, scored: Sequence[str]
    ) -> Iterator[Recorder]:
        """Call it once the checkpoints are claimed, and have proved to be of this run."""
        with contextlib.ExitStack() as stack:
            path = self.path
            if not backend.cluster.is_lead:
                path = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            settings = {n: v for n, v in described.items() if not n.startswith(_NO_SETTINGS)}
            self._folder = runs.RunFolder(path, None, resume=True)
            files.write_text(path / records.RUN, records.of_python(settings | {"rounds": rounds}))
            self._recorder = Recorder(self._folder, scored)
            yield self._recorder

    def finish(
        self, scorers: Mapping[str, Callable[[], Mapping[str, Any]]], callbacks: Sequence[Any]
    ) -> None:
        federation, folder, name = (
            self._federation,
            self._folder,
            name_of(self._federation.run.algorithm),
        )
        scored_round = federation.ledger.counts.rounds
        for one in callbacks:
            if isinstance(one, keras.callbacks.EarlyStopping) and one.best_weights is not None:
                scored_round = one.best_epoch + 1
        summary = self._recorder.summary(federation, name, scored_round)
        for prefix, score in scorers.items():
            summary |= {f"{prefix}_{metric}": value for metric, value in score().items()}
        summary |= federation.scheduler.report() or {}
        x = next(
            (own.x for own in federation.population.in_memory.values() if examples.count(own)), None
        )
        saving.save_fitted(federation.trainer.model.keras_model, folder.path, x, **self._notes)
        plots.learning_curves({name: [self._recorder.rows]}, folder.path / "curves.png")
        folder.write_summary(summary)
