"""Keras's schedules of the rate, with the arguments of `tfgda.schedules.REX`."""

from typing import Any

from keras.optimizers import schedules

from tfgda.errors import check_number


def cosine(rate: float, total_steps: int, alpha: float = 0.0) -> Any:
    return schedules.CosineDecay(rate, total_steps, check_number("alpha", alpha, 1))


def linear(rate: float, total_steps: int) -> Any:
    return schedules.PolynomialDecay(rate, total_steps, 0.0)


def step(rate: float, total_steps: int, factor: float = 0.1) -> Any:
    """Lowers the rate after half and after three quarters of the steps."""
    factor = check_number("factor", factor, 1)
    bounds = [total_steps // 2 - 1, 3 * total_steps // 4 - 1]
    return schedules.PiecewiseConstantDecay(bounds, [rate, rate * factor, rate * factor**2])
