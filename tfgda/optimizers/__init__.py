"""Keras optimizers."""

from tfgda.optimizers.fast import FAST
from tfgda.optimizers.radam import RAdam

__all__ = ["FAST", "RAdam"]
