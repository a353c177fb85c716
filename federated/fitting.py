"""One call of `Simulation.fit`: rounds, with Keras callbacks, scores and checkpoints between."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import keras

from federated.checkpointing import Checkpointer
from federated.clients import sampling
from federated.federation import Federation
from federated.progress import Progress

Logs = dict[str, Any]


class _History(keras.callbacks.History):
    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        super().on_epoch_end(epoch, logs)
        # Callbacks get a copy of the logs, to which some add.
        self.latest = logs


class Fit:
    def __init__(
        self,
        federation: Federation,
        run_round: Callable[[Sequence[Hashable]], Logs],
        epochs: range,
        callbacks: Sequence[keras.callbacks.Callback],
        verbose: int | str,
    ) -> None:
        self._federation, self._run_round, self._epochs = federation, run_round, epochs
        self._model = federation.trainer.model.keras_model
        self._callbacks, self._history = callbacks, _History()
        progress = [Progress(epochs, 2 if verbose == 2 else 1)] if verbose else []
        self._listeners = keras.callbacks.CallbackList(
            [*callbacks, self._history, *progress],
            model=self._model,
            verbose=verbose,
            epochs=epochs.stop,
            steps=1,
        )

    def run(
        self,
        clients_per_round: int | None,
        scorers: Mapping[str, Callable[[], Logs]],
        validation_freq: int,
        checkpointer: Checkpointer | None,
    ) -> keras.callbacks.History:
        federation, listeners = self._federation, self._listeners
        logs: Logs = {}
        self._model.stop_training = False
        federation.publish()
        try:
            listeners.on_train_begin()
            if checkpointer:
                self._resume(checkpointer)
            for epoch in self._epochs:
                logs = self._train(epoch, clients_per_round)
                diverged, last = federation.ledger.diverged, epoch == self._epochs[-1]
                if (epoch + 1) % validation_freq == 0 or last or diverged:
                    for prefix, score in scorers.items():
                        logs |= {f"{prefix}_{name}": value for name, value in score().items()}
                listeners.on_epoch_end(epoch, logs)
                stopped = bool(self._model.stop_training or diverged)
                if checkpointer:
                    checkpointer.record(epoch, self._history.latest)
                    checkpointer.tick(self._adopt_changes, stopped=stopped, force=last or stopped)
                if stopped:
                    break
            self._adopt_changes()
        finally:
            federation.publish()
        listeners.on_train_end(logs)
        self._adopt_changes()
        return self._history

    def _resume(self, checkpointer: Checkpointer) -> None:
        self._adopt_changes()
        checkpointer.begin([*self._callbacks, self._history])
        self._federation.publish()
        # So that there is always an earlier checkpoint to fall back on.
        if checkpointer.is_new:
            checkpointer.tick(self._adopt_changes, stopped=False, force=True)

    def _train(self, epoch: int, clients_per_round: int | None) -> Logs:
        federation, listeners = self._federation, self._listeners
        listeners.on_epoch_begin(epoch)
        listeners.on_train_batch_begin(0)
        self._adopt_changes()
        ids, seed = federation.population.ids, federation.ledger.rules.seed
        cohort = sampling.draw_cohort(ids, clients_per_round or len(ids), seed, epoch + 1)
        logs = self._run_round(cohort)
        if self._callbacks:
            federation.publish()
        listeners.on_train_batch_end(0, logs)
        return logs

    def _adopt_changes(self) -> None:
        federation = self._federation
        if self._callbacks and federation.model_was_changed():
            federation.set_weights(federation.trainer.model.read())
            federation.publish()
