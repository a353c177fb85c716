"""Chooses the lowering from the model and the device. `docs/evidence/speed.md` has figures."""

from federated.runtime.backends import backend


def choose_lowering(suits_xla: bool) -> str:
    """`suits_xla`: whether that beats TensorFlow's own CPU kernels on the model."""
    if backend.accelerator() or backend.devices() > 1:
        return "vmap" if "vmap" in backend.lowerings else "xla"
    return "xla" if suits_xla or "graph" not in backend.lowerings else "graph"
