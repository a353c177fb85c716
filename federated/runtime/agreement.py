"""Brings the processes of a cluster together, and makes sure that they start the same run."""

import io
from collections.abc import Mapping

import keras
import numpy as np

from federated.runtime import backend
from tfgda.errors import InputError, some


def join_cluster(
    coordinator: str | None = None, processes: int | None = None, process_id: int | None = None
) -> bool:
    """Shares the cohorts of all simulations with other processes that run the same program.

    Call it before making a model. It needs the JAX backend. Under Slurm or Open MPI it needs no
    arguments. An uncaught exception then ends this process at once, so that the others fail too.

    Args:
        coordinator: "host:port" at which process 0 listens.
        processes: how many there are.
        process_id: this one's, from 0.

    Returns:
        Whether this is process 0, which alone should write files.
    """
    backend.cluster.join(coordinator, processes, process_id)
    return backend.cluster.is_lead


def take_weights_of_lead(model: keras.Model) -> None:
    """Each process has drawn its own, unless the user set a seed."""
    own = model.get_weights()
    check_same({"the weights' shapes": [w.shape for w in own]}, "Give all the same model.")
    stream = io.BytesIO(backend.cluster.bytes_of_lead(b"".join(w.tobytes() for w in own)))
    model.set_weights([np.frombuffer(stream.read(w.nbytes), w.dtype).reshape(w.shape) for w in own])


def check_same(values: Mapping[str, object], remedy: str = "Give all the same.") -> None:
    """If any process differs from the lead, all of them raise."""
    if backend.cluster.size == 1:
        return
    facts = {name: str(value) for name, value in values.items()}
    of_lead = backend.cluster.of_lead(facts)
    changes = [
        f"{name} is {facts.get(name)} here and {of_lead.get(name)} at process 0"
        for name in {**of_lead, **facts}
        if facts.get(name) != of_lead.get(name)
    ]
    if backend.cluster.largest(len(changes))[0]:
        told = some(changes, 12) or "another one's output says how"
        raise InputError(f"The processes of this run differ: {told}. {remedy}")
