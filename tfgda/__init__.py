"""Keras models, layers and data readers for transfer and federation."""

from tfgda import data, layers, models
from tfgda.errors import InputError

__all__ = ["InputError", "data", "layers", "models"]
