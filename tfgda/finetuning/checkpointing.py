"""Saves a fine-tuning between steps, and takes it up again."""

from collections.abc import Sequence
from typing import Any

import keras

from tfgda import callbacks
from tfgda.checkpoints.cadence import Cadence
from tfgda.checkpoints.callback_states import CallbackStates
from tfgda.checkpoints.folder import Checkpoint, CheckpointFolder
from tfgda.checkpoints.signals import DeferredSignals


class Checkpointer(keras.callbacks.Callback):
    """Place it after the `others`: they begin on the pretrained model, and are then restored.

    It saves before a step and never after the last, so a resumed fit has one to take, and a longer
    run carries nothing of what the end of a fit measures.
    """

    def __init__(
        self,
        folder: CheckpointFolder,
        saved: Checkpoint | None,
        cadence: Cadence,
        signals: DeferredSignals,
        others: Sequence[keras.callbacks.Callback],
    ) -> None:
        super().__init__()
        self._folder, self._saved, self._cadence, self._others = folder, saved, cadence, others
        self._first, self._signals = saved.step if saved else 0, signals

    def on_train_begin(self, logs: Any = None) -> None:
        model, saved, self._saved = self.model, self._saved, None
        if not model.optimizer.built:
            model.optimizer.build(model.trainable_variables)
        self._states = CallbackStates(self._others)
        if saved is None:
            return
        for variable, value in zip(self._variables(), saved.content["variables"], strict=True):
            variable.assign(value)
        self._states.restore(saved.content["callbacks"])
        if any(isinstance(c, callbacks.HeadWarmup) and c.released_at for c in self._others):
            model.hold_backbone(False)
        print(f"  resuming after step {saved.step}", flush=True)

    def _variables(self) -> list[Any]:
        """Those of the model include the states of its random layers."""
        return [*self.model.variables, *self.model.optimizer.variables]

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        step = self._first + batch

        def save() -> None:
            if step != self._folder.step:
                variables = [variable.numpy() for variable in self._variables()]
                content = {"variables": variables, "callbacks": self._states.read()}
                pairs = zip(self.model.variables, variables, strict=False)
                # Vectors are small, and may be batch statistics, which move.
                frozen = (value for own, value in pairs if not own.trainable and value.ndim > 1)
                self._folder.save(step, content, frozen=frozen)

        last = batch == self.params["steps"] - 1
        if self._cadence.tick(step, save, force=last or bool(self._signals.pending)):
            self._signals.release()
