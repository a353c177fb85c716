"""Executes federated computations. This is the only code that knows a backend or a device."""

from federated.runtime.autodiff import loop, value_and_grad, vectorize
from federated.runtime.backends import backend
from federated.runtime.context import Runtime, install_runtime
from federated.runtime.hyperparameters import Hyperparameter
from federated.runtime.layer_forms import fast_layers
from federated.runtime.local import local_computation
from federated.runtime.lowering import choose_lowering
from federated.runtime.programs import Program, in_xla, is_mixed, run_briefly
from federated.runtime.remembering import remembered
from federated.runtime.stacking import federated_stack

__all__ = [
    "Hyperparameter",
    "Program",
    "Runtime",
    "backend",
    "choose_lowering",
    "fast_layers",
    "federated_stack",
    "in_xla",
    "install_runtime",
    "is_mixed",
    "local_computation",
    "loop",
    "remembered",
    "run_briefly",
    "value_and_grad",
    "vectorize",
]
