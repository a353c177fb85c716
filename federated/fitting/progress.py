"""Shows the progress of a fit."""

from typing import Any

import keras

_UNSHOWN = {
    *("cloud_norm", "h_norm", "client_drift", "client_learning_rate", "learning_rate"),
    *("clients", "clients_left_out", "bytes_down", "bytes_up", "seconds"),
    *("clients_dropped", "clients_late", "clamped_values", "staleness", "clip"),
}


class LogReader(keras.callbacks.Callback):
    """A callback that needs nothing but the logs. It may hear of several rounds at once."""


class Progress(keras.callbacks.Callback):
    """One bar for the whole fit if `verbose` is 1, and a line for each round if it is 2."""

    def __init__(self, rounds: range, verbose: int) -> None:
        super().__init__()
        self._rounds, self._verbose = rounds, verbose
        self._shown: dict[str, float] = {}
        self._bar: Any = None
        self._done = 0

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self._done += 1
        self._shown.update(
            (name, value)
            for name, value in logs.items()
            if name not in _UNSHOWN and isinstance(value, float)
        )
        if self._verbose == 2:
            figures = " - ".join(f"{name}: {value:.4f}" for name, value in self._shown.items())
            print(f"Round {epoch + 1}/{self._rounds.stop} - {figures}", flush=True)
            return
        if self._bar is None:
            self._bar = keras.utils.Progbar(len(self._rounds), unit_name="round")
        # Stateful, or the bar would show means over the rounds.
        self._bar.stateful_metrics.update(self._shown)
        self._bar.update(self._done, list(self._shown.items()))

    def on_train_end(self, logs: Any = None) -> None:
        if self._bar is not None and self._done < len(self._rounds):
            self._bar.update(self._done, finalize=True)
