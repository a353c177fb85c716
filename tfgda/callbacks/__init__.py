"""Keras callbacks that guide and measure fine-tuning, step by step."""

from tfgda.callbacks.distance import Distance
from tfgda.callbacks.forgetting import Forgetting
from tfgda.callbacks.head_warmup import HeadWarmup
from tfgda.callbacks.norms import Norms
from tfgda.callbacks.progressive_accuracy import ProgressiveAccuracy
from tfgda.callbacks.recalibration import Recalibration
from tfgda.callbacks.step_logger import StepLogger

__all__ = [
    "Distance",
    "Forgetting",
    "HeadWarmup",
    "Norms",
    "ProgressiveAccuracy",
    "Recalibration",
    "StepLogger",
]
