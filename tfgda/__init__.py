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
from tfgda.continual_study.job import continual
from tfgda.errors import InputError
from tfgda.exporting import export
from tfgda.finetuning.job import finetune
from tfgda.predicting.job import predict
from tfgda.quantizing import bit_operations, with_cyclic_precision
from tfgda.reports.report import report
from tfgda.reports.results import Results
from tfgda.saving import class_names, table_encoding
from tfgda.searches.sweep import sweep
from tfgda.searches.table import table
from tfgda.transfer.adapt import adapt
from tfgda.transfer.hub import load_pretrained
from tfgda.transfer.model import AdaptedModel
from tfgda.transfer.rates import Rates, find_rates
from tfgda_settings import Range
from tfgda_settings.recipes import Recipe

__all__ = [
    "AdaptedModel",
    "InputError",
    "Range",
    "Rates",
    "Recipe",
    "Results",
    "adapt",
    "additive",
    "bit_operations",
    "callbacks",
    "class_names",
    "continual",
    "data",
    "export",
    "find_rates",
    "finetune",
    "initializers",
    "layers",
    "load_pretrained",
    "losses",
    "models",
    "optimizers",
    "predict",
    "pruning",
    "report",
    "schedules",
    "sweep",
    "table",
    "table_encoding",
    "with_cyclic_precision",
]
