"""The clients' optimizer, from the flags and from any that the model brings."""

import dataclasses
from typing import Any

import keras

import tfgda
from federated.training.optimizer import without_loss_scale
from tfgda.errors import InputError
from tfgda.optimizers.groups import RESNET_RATE, usual_backbone_rate
from tfgda.runs import budgeted
from tfgda_settings import Federate, parts, training
from tfgda_settings.training import OPTIMIZERS

#: For a model that brings no optimizer: the thesis's settings for its MLP.
OPTIMIZER_DEFAULTS = {"learning_rate": 0.1, "weight_decay": 1e-4, "global_clipnorm": 10.0}
_GRU_RATE = 2.0


def has_rate(options: Federate) -> bool:
    part = options.optimizer
    return options.learning_rate is not None or bool(part and "learning_rate" in part.settings)


def for_gru(options: Federate) -> Federate:
    if has_rate(options) or options.optimizer:
        return options
    rate = options.default.derived("language_learning_rate", _GRU_RATE)
    return dataclasses.replace(options, learning_rate=rate)


def for_backbone(options: Federate, model: keras.Model, normalized: bool) -> Federate:
    """With a rate that pretrained layers survive, if none is given. A new network's is higher."""
    if has_rate(options):
        return options
    part, rate = options.optimizer, usual_backbone_rate(model)
    if part is None or part.class_name.endswith(("SGD", "Momentum")):
        rate *= 1000 if normalized and rate == RESNET_RATE else 100
    return dataclasses.replace(
        options, learning_rate=options.default.derived("backbone_rate", float(f"{rate:g}"))
    )


def build(options: Federate, steps: int, saved: Any = None, factor: float = 1.0) -> Any:
    """Any schedule spans so many `steps`, and `factor` is on the rate."""
    optimizer = _unscheduled(options, steps, saved)
    if factor != 1:
        optimizer.learning_rate = factor * float(optimizer.learning_rate)
    return budgeted.scheduled(optimizer, options.schedule, steps)


def _unscheduled(options: Federate, steps: int, saved: Any) -> keras.optimizers.Optimizer:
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
    default = options.default
    part = part or parts.parse("optimizer", default("optimizer", "sgd"), OPTIMIZERS, default)
    if twice := part.settings.keys() & _keras_settings(given).keys():
        raise InputError(f"{min(twice)} is set both by a flag and in --optimizer. Keep one.")
    usual = dict(OPTIMIZER_DEFAULTS)
    if part.class_name != "SGD":
        del usual["learning_rate"]
    if part.settings.keys() & {"clipnorm", "clipvalue"}:
        given["global_clipnorm"] = 0
    return part.build(
        keras.optimizers.Optimizer,
        usual,
        **_keras_settings(given),
        **training.length_of(part, steps),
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
