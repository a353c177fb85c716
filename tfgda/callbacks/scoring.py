"""Scores a model in the middle of `fit`, leaving the epoch's running metrics as they were."""

from typing import Any

import keras

from tfgda.errors import InputError
from tfgda.swapping import rewinder

_BATCH_SIZE = 64
#: Parts of the names of metrics of which less is better.
ERRORS = ("loss", "error", "entropy", "mae", "mse", "mape", "msle", "hinge", "false_", "divergence")


def run_before_scoring(history: keras.callbacks.History, callback: Any) -> None:
    """For the length of one `fit`, tells the callback of `scores` as of `fit`'s own validation."""
    history.scoring_callback = callback


def scores(model: keras.Model, data: Any) -> dict[str, float]:
    """`model.evaluate` on `(x, y)`, `(x, y, sample_weight)` or a dataset of batches."""
    rewind = rewinder(model.metrics_variables)
    if isinstance(data, tuple | list):
        x, y, weight = keras.utils.unpack_x_y_sample_weight(data)
        arguments = {"x": x, "y": y, "sample_weight": weight, "batch_size": _BATCH_SIZE}
    else:
        arguments = {"x": data}
    callback = getattr(getattr(model, "history", None), "scoring_callback", None)
    result = model.evaluate(
        **arguments, callbacks=callback and [callback], verbose=0, return_dict=True
    )
    model.reset_metrics()
    rewind()
    return result


def monitored(result: dict[str, float], monitor: str) -> float:
    if (name := monitor.removeprefix("val_")) not in result:
        raise InputError(
            f"The model has no metric {monitor} to monitor. Use "
            f"{' or '.join(f'val_{known}' for known in result)}, or compile it with that metric."
        )
    return result[name]


def sign(monitor: str, mode: str) -> int:
    """1 if more is better, -1 if less is."""
    if mode == "auto":
        return -1 if any(word in monitor.lower() for word in ERRORS) else 1
    if mode not in ("max", "min"):
        raise InputError(f"mode must be one of auto, max, min; got {mode!r}.")
    return 1 if mode == "max" else -1
