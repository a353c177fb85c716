"""The run folder of a plain `model.fit`."""

import math
import shutil
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import keras

from tfgda import files, keras_internals, plots, runs, saving
from tfgda.callbacks import StepLogger
from tfgda.callbacks.steps import rows_of
from tfgda.checkpoints.cadence import Cadence
from tfgda.optimizers import FAST
from tfgda.runs.metric_names import stable
from tfgda_settings import records


class Recording(StepLogger):
    """Place it after the `others`, one of which may end the fit on earlier weights."""

    def __init__(self, path: Path, x: Any, others: Sequence[keras.callbacks.Callback]) -> None:
        # A fit that failed in its first epoch has left nothing of worth.
        left = {one.name for one in path.iterdir()} if path.is_dir() else set()
        if left == {records.RUN, "tensorboard"} and "settings" in records.read(
            path / records.RUN, None
        ):
            shutil.rmtree(path / "tensorboard")
            (path / records.RUN).unlink()
        runs.check_unused(path)
        super().__init__(tensorboard_dir=path / "tensorboard")
        self._root, self._x, self._others = path, x, others
        self._epoch_ends: dict[int, int] = {}

    def on_train_begin(self, logs: Any = None) -> None:
        self._folder, self._cadence = runs.RunFolder(self._root, None), Cadence(None)
        super().on_train_begin(logs)
        self._began = time.perf_counter()
        model, optimizer = self.model, self.model.optimizer
        optimizer = getattr(optimizer, "inner_optimizer", optimizer)
        inner = [optimizer.head, optimizer.backbone] if isinstance(optimizer, FAST) else [optimizer]
        settings = {
            "the model": f"{model.count_params():,} weights",
            "trained weights": f"{sum(math.prod(v.shape) for v in model.trainable_weights):,}",
            **{name: getattr(model, name) for name in ("task", "batch_norm", "l2_sp")},
            "optimizer": type(optimizer).__name__,
            "learning_rate": " ".join(f"{float(one.learning_rate):.4g}" for one in inner),
            "epochs": self.params["epochs"],
            "steps in an epoch": self.params["steps"],
        }
        files.write_text(self._root / records.RUN, records.of_python(settings))

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self._epoch_ends[epoch] = self.step
        for name, value in logs.items():
            if name.startswith("val_") and isinstance(value, float):
                self.record.setdefault(name, {})[self.step] = value
        self._cadence.tick(epoch, self._write_metrics)

    def _write_metrics(self) -> None:
        self._folder.write_metrics(rows_of(stable(self.record)))

    def _scored_step(self) -> int:
        for other in reversed(self._others):
            if getattr(other, "restore_best_weights", False):
                if hasattr(other, "best_step"):
                    return other.best_step
                if other.best_weights is not None:
                    return self._epoch_ends[other.best_epoch]
        return self.step

    def on_train_end(self, logs: Mapping[str, float] | None = None) -> None:
        super().on_train_end(logs)
        self._write_metrics()
        model, at = self.model, self._scored_step()
        saving.save_fitted(model.uncompiled(), self._root, self._x)
        plots.learning_curves(
            {model.method: [rows_of(self.record)]}, self._root / "curves.png", "step"
        )
        scores = {
            n: own[at] for n, own in self.record.items() if n.startswith("val_") and at in own
        }
        self._folder.write_summary(
            {
                "method": model.method,
                "seed": keras_internals.global_seed(),
                "steps": self.step,
                "scored_step": at,
                "diverged": not math.isfinite((logs or {}).get("loss", 0)),
                **scores,
                "seconds": time.perf_counter() - self._began,
                **runs.device(),
            }
        )
