"""The flags of methods that spread over a run's length. Like `cli`, it imports no Keras."""

import inspect
from typing import Any

from absl import flags

from . import parts
from .cli import FlagError

_SCHEDULES = {
    "rex": "tfgda.schedules:REX",
    "one_cycle": "tfgda.schedules:OneCycle",
    "cosine": f"{__name__}:cosine",
    "linear": f"{__name__}:linear",
    "step": f"{__name__}:step",
}
_QUANTIZATIONS = {"cyclic": "tfgda:with_cyclic_precision"}


def cosine(rate: float, total_steps: int, alpha: float = 0.0) -> Any:
    from keras.optimizers import schedules

    from tfgda.errors import check_number

    return schedules.CosineDecay(rate, total_steps, check_number("alpha", alpha, 1))


def linear(rate: float, total_steps: int) -> Any:
    from keras.optimizers import schedules

    return schedules.PolynomialDecay(rate, total_steps, 0.0)


def step(rate: float, total_steps: int, factor: float = 0.1) -> Any:
    """Lowers the rate after half and after three quarters of the steps."""
    from keras.optimizers import schedules

    from tfgda.errors import check_number

    factor = check_number("factor", factor, 1)
    bounds = [total_steps // 2 - 1, 3 * total_steps // 4 - 1]
    return schedules.PiecewiseConstantDecay(bounds, [rate, rate * factor, rate * factor**2])


def define() -> None:
    flags.DEFINE_string(
        "schedule", None, f"Of the learning rate over the run: {', '.join(_SCHEDULES)} or constant."
    )
    flags.DEFINE_string(
        "quantization",
        None,
        "Train at a simulated low precision, as in 'cyclic(min_bits=3,max_bits=8,cycles=32)'.",
    )


def read(values: dict[str, Any]) -> None:
    for name, known, own in (
        ("schedule", _SCHEDULES, True),
        ("quantization", _QUANTIZATIONS, False),
    ):
        given = (values[name] or "none").strip().lower() not in ("none", "constant")
        values[name] = parts.parse(name, values[name], known, own=own) if given else None
        if given and "total_steps" in values[name].settings:
            raise FlagError(f"--{name} spans the run, whose length sets total_steps. Drop it.")
        if given and values[name].settings.keys() & {"rate", "initial_learning_rate", "middle"}:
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
    from tfgda import keras_internals

    if schedule is None:
        return optimizer
    if keras_internals.schedule_of(optimizer):
        raise FlagError(
            "The model has a schedule already. Drop --schedule, or give --learning_rate."
        )
    rate = float(optimizer.learning_rate)
    return keras_internals.fresh_copy(
        optimizer, schedule.call(schedule.find(), rate, total_steps), ()
    )


def quantized(model: Any, quantization: parts.Part | None, total_steps: int) -> Any:
    return quantization.call(quantization.find(), model, total_steps) if quantization else model
