"""Writes a run's `metrics.csv` round by round, and sums the run up."""

import math
import sys
from collections.abc import Callable, Sequence
from typing import Any

import keras

from federated.execution.federation import Federation
from federated.fitting.progress import LogReader
from federated.runtime import backend
from tfgda.runs import RunFolder
from tfgda.runs.metric_names import stable

#: Keras hands these to callbacks as floats.
_COUNTS = (
    *("clients", "clients_left_out", "clients_dropped", "clients_late", "clamped_values"),
    *("bytes_down", "bytes_up"),
)
_LINES_WITHOUT_A_TERMINAL = 5


class Recorder(LogReader, keras.callbacks.History):
    """As a `History`, it is told of the earlier rounds again when a run resumes.

    Args:
        folder: the run's.
        scored: the names of validation and test metrics, which the first round may lack.
        reports: whether to print its progress.
        listener: takes a round's number, the total and the logs, and returns whether to stop.
    """

    def __init__(
        self,
        folder: RunFolder,
        scored: Sequence[str],
        reports: bool = False,
        listener: Callable[..., bool] | None = None,
    ) -> None:
        super().__init__()
        self._folder, self._scored, self._reports = folder, scored, reports
        self.rows: list[dict[str, Any]] = []
        self._live, self._listener = False, listener

    def _columns(self) -> list[str]:
        logged = (name for row in self.rows for name in row)
        return list(dict.fromkeys(["round", *logged, *stable(dict.fromkeys(self._scored))]))

    def summary(self, federation: Federation, name: str, scored_round: int) -> dict[str, Any]:
        """All but the scores."""
        last, summed = self.rows[-1], (*_COUNTS[1:], "seconds")
        run, rounds = federation.run, federation.ledger.counts.rounds
        return {
            "algorithm": name,
            "settings": repr(run.algorithm),
            "seed": run.seed,
            "rounds": rounds,
            "scored_round": scored_round,
            "diverged": federation.diverged,
            **({"stopped": True} if rounds < self.params["epochs"] else {}),
            **{name: sum(row[name] for row in self.rows) for name in summed if name in last},
            **{name: last[name] for name in last.keys() & {"simulated_seconds"}},
            **({"attackers": sorted(federation.attackers, key=str)} if run.attack else {}),
            "client_state_bytes": federation.process.state_bytes,
            "backend": backend.name,
            "lowering": federation.runtime.lowering,
            "device": backend.accelerator() or "CPU",
            "devices": federation.runtime.devices,
        }

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        if epoch and not self._live:
            print(f"  resuming after round {epoch}", flush=True)
        self._live = True

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        logs = stable(logs)
        counts = {name: int(logs[name]) for name in _COUNTS if name in logs}
        self.rows.append({"round": epoch + 1, **logs, **counts})
        total = self.params["epochs"]
        if self._listener and self._listener(epoch + 1, total, logs):
            self.model.stop_training = True
        if not self._live:
            return
        self._folder.extend_metrics(self.rows, self._columns)
        if (
            self._reports
            and not sys.stdout.isatty()
            and (epoch + 1) % math.ceil(total / _LINES_WITHOUT_A_TERMINAL) == 0
        ):
            names = ("loss", "epsilon", "val_accuracy", "test_accuracy", "val_mae", "test_mae")
            shown = ", ".join(f"{name} {logs[name]:.4f}" for name in names if name in logs)
            print(f"  round {epoch + 1}/{total}: {shown}", flush=True)

    def on_train_end(self, logs: Any = None) -> None:
        self._folder.extend_metrics(self.rows, self._columns)
