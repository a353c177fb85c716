"""The clients' optimizer, from the flags and from any that the model brings."""

from typing import Any

import keras

import tfgda
from federated.training.optimizer import without_loss_scale
from tfgda import InputError

from .. import budgeted
from .options import OPTIMIZER_DEFAULTS, Options


def build(options: Options, steps: int, saved: Any = None, factor: float = 1.0) -> Any:
    """Any schedule spans so many `steps`, and `factor` is on the rate."""
    optimizer = _unscheduled(options, steps, saved)
    if factor != 1:
        optimizer.learning_rate = factor * float(optimizer.learning_rate)
    return budgeted.scheduled(optimizer, options.schedule, steps)


def _unscheduled(options: Options, steps: int, saved: Any) -> keras.optimizers.Optimizer:
    """Flags win over the optimizer that a model brings."""
    given = {n: getattr(options, n) for n in OPTIMIZER_DEFAULTS if getattr(options, n) is not None}
    part = options.optimizer
    if part is None and saved is not None:
        # `compile` scales the loss again where that is needed.
        saved = without_loss_scale(keras.optimizers.get(saved))
        named = [*given, *["schedule"] * bool(options.schedule)]
        if named and isinstance(saved, tfgda.optimizers.FAST | keras.optimizers.MultiOptimizer):
            raise InputError(
                f"{options.model} has several optimizers, and --{min(named)} could mean any. "
                "Drop it, or give --optimizer too."
            )
        return type(saved).from_config(saved.get_config() | _keras_settings(given))
    if part is None:
        return keras.optimizers.SGD(**_keras_settings(OPTIMIZER_DEFAULTS | given))
    if twice := part.settings.keys() & _keras_settings(given).keys():
        raise InputError(f"{min(twice)} is set both by a flag and in --optimizer. Keep one.")
    defaults = dict(OPTIMIZER_DEFAULTS)
    if part.class_name != "SGD":
        del defaults["learning_rate"]
    if part.settings.keys() & {"clipnorm", "clipvalue"}:
        del defaults["global_clipnorm"]
    return part.build(
        keras.optimizers.Optimizer,
        **_keras_settings(defaults | given),
        **budgeted.length_of(part, steps),
    )


def _keras_settings(flags: dict[str, float]) -> dict[str, float | None]:
    settings: dict[str, float | None] = dict(flags)
    if "global_clipnorm" in flags:
        settings |= {
            "global_clipnorm": flags["global_clipnorm"] or None,
            "clipnorm": None,
            "clipvalue": None,
        }
    return settings
