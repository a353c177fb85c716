"""Chooses the lowering from the model and the device. `docs/evidence/speed.md` has figures."""

from federated.runtime.backends import backend


def choose_lowering(suits_xla: bool, many_shapes: bool) -> str:
    """What "auto" stands for.

    Args:
        suits_xla: whether that beats TensorFlow's own CPU kernels on the model.
        many_shapes: whether clients end their epochs with batches of unlike sizes.
    """
    on_cpu = not backend.accelerator() and backend.devices() == 1
    if "vmap" in backend.lowerings:
        return "xla" if on_cpu else "vmap"
    if on_cpu and not suits_xla:
        return "graph"
    return "mixed" if many_shapes else "xla"
