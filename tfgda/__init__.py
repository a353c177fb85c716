"""Adapts pretrained Keras models to new tasks; also the models and data that `federated` uses."""

from tfgda import (
    _keras,  # noqa: F401
    additive,
    callbacks,
    data,
    initializers,
    layers,
    losses,
    models,
    optimizers,
    pruning,
    schedules,
)
from tfgda.errors import InputError
from tfgda.quantizing import bit_operations, with_cyclic_precision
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
    "additive",
    "bit_operations",
    "callbacks",
    "class_names",
    "data",
    "find_rates",
    "initializers",
    "layers",
    "load_pretrained",
    "losses",
    "models",
    "optimizers",
    "pruning",
    "schedules",
    "table_encoding",
    "with_cyclic_precision",
]
