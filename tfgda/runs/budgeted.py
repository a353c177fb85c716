"""Methods that spread over a run's length."""

from typing import Any

from keras.optimizers.schedules import LearningRateSchedule

from tfgda import keras_internals
from tfgda.errors import InputError
from tfgda_settings import parts
from tfgda_settings.training import needs_length


def has_schedule(options: Any) -> bool:
    """Of the rate or of the momentum."""
    return bool(options.schedule) or needs_length(options.optimizer)


def facts(options: Any, length: int) -> dict[str, int]:
    """A run that these methods span cannot be extended."""
    server = getattr(options, "server_optimizer", None)
    spanned = has_schedule(options) or options.quantization or needs_length(server)
    return {"the length that its schedules span": length} if spanned else {}


def scheduled(optimizer: Any, schedule: parts.Part | None, total_steps: int) -> Any:
    """A copy whose schedule starts, or peaks, at the optimizer's rate."""
    if schedule is None:
        return optimizer
    if keras_internals.schedule_of(optimizer):
        raise InputError(
            "The model has a schedule already. Drop --schedule, or give --learning_rate."
        )
    rate = float(optimizer.learning_rate)
    if isinstance(kind := schedule.find(), type):
        kind = schedule.find_derived(LearningRateSchedule)
    return keras_internals.fresh_copy(optimizer, schedule.call(kind, rate, total_steps), ())


def quantized(model: Any, quantization: parts.Part | None, total_steps: int) -> Any:
    return quantization.call(quantization.find(), model, total_steps) if quantization else model
