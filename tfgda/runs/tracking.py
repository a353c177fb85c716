"""Tells TensorBoard, MLflow and any search of a run as it goes."""

import contextlib
import math
import os
import time
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, Self

from tfgda import extras, files
from tfgda.callbacks.events import Events


def _numbers(logs: Mapping[str, Any]) -> dict[str, float]:
    return {n: v for n, v in logs.items() if isinstance(v, int | float) and math.isfinite(v)}


def _mlflow_library() -> Any:
    # Unless its user has decided, it must not report their use to its makers.
    os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
    return extras.require("mlflow", "mlflow", "--log_to=mlflow")


def check_installed(log_to: Collection[str]) -> None:
    """A quick refusal, before any data is read."""
    if "mlflow" in log_to:
        _mlflow_library()


class _MLflow:
    """A resumed run goes on in the same MLflow run, whose id is in its folder."""

    def __init__(self, folder: Path, name: str, options: Any) -> None:
        self._mlflow = mlflow = _mlflow_library()
        self._client, self._last = mlflow.MlflowClient(), -1
        note = folder / "mlflow.txt"
        with contextlib.suppress(FileNotFoundError, mlflow.MlflowException):
            self._id = note.read_text(encoding="utf-8")
            self._last = max(one.step for one in self._history())
            return
        experiment = os.environ.get("MLFLOW_EXPERIMENT_NAME", "tfgda")
        found = self._client.get_experiment_by_name(experiment)
        id_ = found.experiment_id if found else self._client.create_experiment(experiment)
        tags = {"folder": str(folder.resolve())}
        self._id = self._client.create_run(id_, tags=tags, run_name=name).info.run_id
        given = [line.removeprefix("--").split("=", 1) for line in options.lines()]
        settings = {n: " ".join(v for own, v in given if own == n) for n, _ in given}
        settings.pop("default", None)
        self._client.log_batch(
            self._id, params=[mlflow.entities.Param(*p) for p in settings.items()]
        )
        self.log(0, {"step": 0})
        files.write_text(note, self._id)

    def _history(self) -> list[Any]:
        self._client.update_run(self._id, status="RUNNING")
        return self._client.get_metric_history(self._id, "step")

    def log(self, step: int, logs: Mapping[str, float]) -> None:
        if step > self._last or not step:
            now, metric = int(time.time() * 1000), self._mlflow.entities.Metric
            values = {**logs, "step": step}.items()
            self._client.log_batch(self._id, [metric(n, float(v), now, step) for n, v in values])

    def close(self, summary: Mapping[str, Any] | None) -> None:
        for name, value in _numbers(summary or {}).items():
            self._client.log_metric(self._id, f"final_{name}", value)
        self._client.set_terminated(self._id, "FINISHED" if summary else "KILLED")


class Listeners:
    """Those of one run. A resumed run tells them of its earlier rounds or steps again."""

    def __init__(self, options: Any, folder: Path, name: str, *, tensorboard: bool) -> None:
        self._watch, self._events, self._mlflow = options.watch, None, None
        self.summary: Mapping[str, Any] | None = None
        if tensorboard:
            for old in folder.glob("tensorboard/events.out.tfevents.*"):
                old.unlink()
            self._events = Events(folder / "tensorboard")
        if "mlflow" in options.log_to:
            self._mlflow = _MLflow(folder, f"{name}, seed {options.seed}", options)

    def __enter__(self) -> Self:
        return self

    def __call__(self, at: int, total: int, logs: Mapping[str, Any]) -> bool:
        """Returns whether the run is to stop."""
        for listener in (self._events, self._mlflow):
            if listener:
                listener.log(at, _numbers(logs))
        validated = {name: value for name, value in logs.items() if name.startswith("val_")}
        return bool(self._watch and validated and at < total and self._watch(at / total, validated))

    def __exit__(self, *_: object) -> None:
        if self._events:
            self._events.close()
        if self._mlflow:
            self._mlflow.close(self.summary)
