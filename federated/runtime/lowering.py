"""Chooses the lowering from the model and the device. `docs/speed.md` has the measurements."""

from typing import Any

from federated.runtime import layer_forms
from federated.runtime.backends import backend


def choose_lowering(model: Any) -> str:
    if backend.accelerator():
        return "vmap" if "vmap" in backend.lowerings else "xla"
    # In a loop on a CPU, XLA's own convolutions are many times slower than TensorFlow's.
    if "graph" in backend.lowerings and layer_forms.leaves_convolutions(model):
        return "graph"
    return "xla"
