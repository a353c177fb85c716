"""Keras models, layers and data readers for transfer and federation."""

from tfgda import data, layers, models
from tfgda.errors import InputError
from tfgda.saving import class_names

__all__ = ["InputError", "class_names", "data", "layers", "models"]
