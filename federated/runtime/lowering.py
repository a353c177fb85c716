"""Chooses the lowering from the model and the device. `docs/evidence/speed.md` has figures."""

from typing import Any

from federated.runtime import layer_forms
from federated.runtime.backends import backend


def choose_lowering(model: Any) -> str:
    if backend.accelerator() or backend.devices() > 1:
        return "vmap" if "vmap" in backend.lowerings else "xla"
    if "graph" in backend.lowerings and not layer_forms.beat_native_kernels(model):
        return "graph"
    return "xla"
