"""The flags of methods that spread over a run's length. Like `cli`, it imports no Keras."""

import inspect
from typing import Any

from absl import flags

from . import parts
from .cli import FlagError

_SCHEDULES = {
    "rex": "tfgda.schedules:REX",
    "one_cycle": "tfgda.schedules:OneCycle",
    "cosine": f"{__package__}.schedules:cosine",
    "linear": f"{__package__}.schedules:linear",
    "step": f"{__package__}.schedules:step",
}
_QUANTIZATIONS = {"cyclic_precision": "tfgda:with_cyclic_precision"}


def define() -> None:
    flags.DEFINE_string(
        "schedule", None, f"Of the learning rate over the run: {', '.join(_SCHEDULES)} or constant."
    )
    flags.DEFINE_string(
        "quantization",
        None,
        "Train at a simulated low precision, as in 'cyclic_precision(min_bits=3,max_bits=8)'.",
    )


def read(values: dict[str, Any]) -> None:
    for name, known, own in (
        ("schedule", _SCHEDULES, True),
        ("quantization", _QUANTIZATIONS, False),
    ):
        values[name] = part = parts.optional(name, values, known, own=own, off="constant")
        if part and "total_steps" in part.settings:
            raise FlagError(f"--{name} spans the run, whose length sets total_steps. Drop it.")
        if part and part.settings.keys() & {"rate", "initial_learning_rate", "middle"}:
            raise FlagError(f"--{name} takes its rate from --learning_rate. Set it there.")


def _needs_length(optimizer: parts.Part | None) -> bool:
    if optimizer is None or "total_steps" in optimizer.settings:
        return False
    return "total_steps" in inspect.signature(optimizer.find()).parameters


def length_of(optimizer: parts.Part, total_steps: int) -> dict[str, int]:
    """The keyword for an optimizer such as DEMON."""
    return {"total_steps": total_steps} if _needs_length(optimizer) else {}


def has_schedule(options: Any) -> bool:
    """Of the rate or of the momentum."""
    return bool(options.schedule) or _needs_length(options.optimizer)


def facts(options: Any, length: int) -> dict[str, int]:
    """A run that these methods span cannot be extended."""
    server = getattr(options, "server_optimizer", None)
    spanned = has_schedule(options) or options.quantization or _needs_length(server)
    return {"the length that its schedules span": length} if spanned else {}


def scheduled(optimizer: Any, schedule: parts.Part | None, total_steps: int) -> Any:
    """A copy whose schedule starts, or peaks, at the optimizer's rate."""
    from keras.optimizers.schedules import LearningRateSchedule

    from tfgda import keras_internals

    if schedule is None:
        return optimizer
    if keras_internals.schedule_of(optimizer):
        raise FlagError(
            "The model has a schedule already. Drop --schedule, or give --learning_rate."
        )
    rate = float(optimizer.learning_rate)
    if isinstance(kind := schedule.find(), type):
        kind = schedule.find_derived(LearningRateSchedule)
    return keras_internals.fresh_copy(optimizer, schedule.call(kind, rate, total_steps), ())


def quantized(model: Any, quantization: parts.Part | None, total_steps: int) -> Any:
    return quantization.call(quantization.find(), model, total_steps) if quantization else model
