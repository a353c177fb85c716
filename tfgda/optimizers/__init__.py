"""Keras optimizers."""

from tfgda.optimizers.fast import FAST
from tfgda.optimizers.momentum import DemonAdam, DemonSGD, UnifiedMomentum
from tfgda.optimizers.radam import RAdam
from tfgda.optimizers.yogi import Yogi

__all__ = ["FAST", "DemonAdam", "DemonSGD", "RAdam", "UnifiedMomentum", "Yogi"]
