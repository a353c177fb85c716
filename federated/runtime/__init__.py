"""Executes federated computations. This is the only code that knows a backend or a device."""

from federated.runtime.autodiff import loop, value_and_grad
from federated.runtime.backends import backend
from federated.runtime.context import Runtime, install_default
from federated.runtime.layer_forms import fast_layers
from federated.runtime.local import local_computation
from federated.runtime.lowering import choose_lowering

__all__ = [
    "Runtime",
    "backend",
    "choose_lowering",
    "fast_layers",
    "install_default",
    "local_computation",
    "loop",
    "value_and_grad",
]
