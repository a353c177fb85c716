"""One algorithm with one seed: from the options to a filled run folder."""

import math
import sys
import time
import warnings
from typing import Any

import keras
import numpy as np

import federated
from federated import runtime
from tfgda import InputError, plots, saving
from tfgda.runs import RunFolder

from . import classifier
from .options import Options
from .task import Task

PANELS = {
    "test_accuracy": "test accuracy",
    "val_accuracy": "validation accuracy",
    "loss": "training loss at the clients",
    "client_drift": "client drift",
    "theta_norm": "norm of the cloud model θ",
    "h_norm": "norm of the server's h",
}
_LINES_WITHOUT_A_TERMINAL = 5
# Keras hands these to callbacks as floats.
_COUNTS = ("clients", "clients_left_out", "bytes_down", "bytes_up")


class _KeepBest(keras.callbacks.EarlyStopping):
    """Ends on the weights of the best round that was validated, and never stops early."""

    def __init__(self, monitor: str, rounds: int) -> None:
        super().__init__(monitor, patience=rounds + 1, restore_best_weights=True)

    def get_monitor_value(self, logs: dict[str, Any]) -> float | None:
        return logs.get(self.monitor)


class Trial:
    """Making one checks all that can be checked before training. `options` name one algorithm."""

    def __init__(self, options: Options, task: Task) -> None:
        self.options, self._task = options, task
        self.rows: list[dict[str, Any]] = []
        self._deal = task.deal(options.seed)
        x = task.train.x[np.concatenate(self._deal.clients)]
        keras.utils.set_random_seed(options.seed)
        self._classifier = classifier.build(options, x, task.labels)
        augmentation = classifier.augmentation(x) if options.augment else None
        del x
        encode = self._classifier.encode
        self.simulation = federated.Simulation(
            self._classifier.model,
            options.algorithm[0].build(federated.Algorithm),
            {id_: encode(task.rows(rows)) for id_, rows in enumerate(self._deal.clients)},
            local_epochs=options.local_epochs,
            batch_size=options.batch_size,
            learning_rate_decay=options.learning_rate_decay,
            seed=options.seed,
            fill_last_batch=options.fill_last_batch,
            augmentation=augmentation,
            lowering=options.lowering,
            chunk_size=options.chunk_size,
        )
        validation = task.validation or task.rows(self._deal.validation)
        self._held_out = {"val": encode(validation)} if len(validation.y) else {}
        self._held_out["test"] = encode(task.test)
        self._scored = list(self._scores())
        choices = [name for name in self._scored if name.startswith("val_")]
        if options.monitor is not None and options.monitor not in choices:
            remedy = f"Use {' or '.join(choices)}." if choices else "Give --validation_clients."
            raise InputError(f"This run has no metric {options.monitor} to monitor. {remedy}")

    def _scores(self) -> dict[str, Any]:
        return {
            f"{prefix}_{name}": value
            for prefix, data in self._held_out.items()
            for name, value in self.simulation.evaluate(data).items()
        }

    def run(self, folder: RunFolder) -> dict[str, Any]:
        """Trains, fills the folder and returns the summary."""
        options, simulation, names = self.options, self.simulation, self._classifier.class_names
        self._task.save(self._deal, folder.path / "split.npz")
        labels = self._classifier.indices(self._task.train.y)
        plots.partition(
            [labels[rows] for rows in self._deal.clients], names, folder.path / "partition.png"
        )

        def record(epoch: int, logs: dict[str, Any]) -> None:
            self.rows.append({"round": epoch + 1, **logs, **{n: int(logs[n]) for n in _COUNTS}})
            folder.append_metrics(
                self.rows[-1:], list(dict.fromkeys([*self.rows[-1], *self._scored]))
            )
            every = math.ceil(options.rounds / _LINES_WITHOUT_A_TERMINAL)
            if not sys.stdout.isatty() and (epoch + 1) % every == 0:
                shown = (
                    f"{n} {logs[n]:.4f}"
                    for n in ("loss", "val_accuracy", "test_accuracy")
                    if n in logs
                )
                print(f"  round {epoch + 1}/{options.rounds}: {', '.join(shown)}", flush=True)

        best = [_KeepBest(options.monitor, options.rounds)] if options.monitor else []
        started = time.perf_counter()
        try:
            with warnings.catch_warnings():
                # The job reports these from the summary, in a line.
                warnings.filterwarnings("ignore", "Left out|The run diverged", RuntimeWarning)
                simulation.fit(
                    options.rounds,
                    options.clients_per_round,
                    validation_data=self._held_out.get("val"),
                    test_data=self._held_out["test"],
                    validation_freq=options.validation_freq,
                    callbacks=[keras.callbacks.LambdaCallback(on_epoch_end=record), *best],
                    verbose=int(sys.stdout.isatty()),
                )
        finally:
            # Also after Ctrl-C: the model holds the last whole round.
            path = folder.path / "model.keras"
            saving.save_model(simulation.model, path, names, self._task.train.x)
        summary = {
            "algorithm": options.algorithm[0].text,
            "settings": repr(simulation.algorithm),
            "seed": options.seed,
            "rounds": simulation.rounds,
            "scored_round": best[0].best_epoch + 1 if best else simulation.rounds,
            "diverged": simulation.diverged,
            **self._scores(),
            **{name: sum(row[name] for row in self.rows) for name in _COUNTS[1:]},
            "seconds": time.perf_counter() - started,
            "class_names": names,
            "backend": runtime.backend.name,
            "lowering": simulation.runtime.lowering,
            "device": runtime.backend.accelerator() or "CPU",
        }
        plots.learning_curves(
            {options.algorithm[0].text: [self.rows]}, PANELS, folder.path / "curves.png"
        )
        folder.write_summary(summary)
        return summary
