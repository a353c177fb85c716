"""Callbacks that keep the best round by validation, and never stop a run early."""

from collections.abc import Hashable
from typing import Any

import keras

from federated.simulation import Simulation


class KeepBest(keras.callbacks.EarlyStopping):
    """Ends on the weights of the best round that was validated, local layers included."""

    def __init__(self, monitor: str, simulation: Simulation) -> None:
        super().__init__(monitor, patience=2**62, restore_best_weights=True)
        self._simulation = simulation
        self._has_local = bool(simulation.get_local_weights()[None])
        self.local: dict[Hashable, Any] = {}

    def get_monitor_value(self, logs: dict[str, Any]) -> float | None:
        return logs.get(self.monitor)

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        super().on_epoch_end(epoch, logs)
        if self.monitor in logs:
            self._keep_local(epoch)

    def _keep_local(self, epoch: int) -> None:
        if epoch == self.best_epoch and self._has_local:
            self.local = self._simulation.get_local_weights()

    def on_train_end(self, logs: Any = None) -> None:
        super().on_train_end(logs)
        self._simulation.set_local_weights(self.local)


class KeepEachBest(KeepBest):
    """For clients that train alone: each ends on its own best round, by its own validation rows."""

    def __init__(self, monitor: str, simulation: Simulation, validation: Any) -> None:
        super().__init__(monitor, simulation)
        self._validation = lambda: validation  # not plain data, so no checkpoint looks at it
        self.scores: dict[Hashable, float] = {}

    def _keep_local(self, epoch: int) -> None:
        now = self._simulation.get_local_weights()
        for id_, row in self._simulation.evaluate_clients(self._validation()).items():
            score = row[self.monitor.removeprefix("val_")]
            if id_ in now and (id_ not in self.scores or self.monitor_op(score, self.scores[id_])):
                self.scores[id_], self.local[id_] = score, now[id_]
