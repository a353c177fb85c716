"""Adapts pretrained Keras models to new tasks; also the models and data that `federated` uses."""

from tfgda import callbacks, data, initializers, layers, models, optimizers
from tfgda.errors import InputError
from tfgda.saving import class_names, table_encoding
from tfgda.transfer.adapt import adapt
from tfgda.transfer.hub import load_pretrained
from tfgda.transfer.model import AdaptedModel
from tfgda.transfer.rates import Rates, find_rates

__all__ = [
    "AdaptedModel",
    "InputError",
    "Rates",
    "adapt",
    "callbacks",
    "class_names",
    "data",
    "find_rates",
    "initializers",
    "layers",
    "load_pretrained",
    "models",
    "optimizers",
    "table_encoding",
]
