"""Keras optimizers."""

from tfgda.optimizers.fast import FAST
from tfgda.optimizers.radam import RAdam
from tfgda.optimizers.yogi import Yogi

__all__ = ["FAST", "RAdam", "Yogi"]
