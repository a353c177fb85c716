"""Writes a simulation's process as a Python package that needs stock TFF and nothing else."""

import json
import shutil
from pathlib import Path

import numpy as np
from keras import ops

from federated import runtime, trees
from federated.execution.federation import Federation
from federated.population.population import data_type
from federated.runtime import type_trees
from federated.training.local_layers import ModelState
from tfgda.errors import InputError

FORMAT_VERSION = 1

_SOURCES = {
    "bridges/tff_loader.py": "__init__.py",
    **{f"scheduling/{n}.py": f"scheduling/{n}.py" for n in ("__init__", "ledger", "sampling")},
}
# A protocol buffer holds 2 GiB, and the starting weights are constants within one.
_MOST_WEIGHT_BYTES = 2**30


def _weight_positions(federation: Federation) -> dict[str, list[int]]:
    """Where each kind's tensors stand in `model.get_weights()`."""
    model, layers = federation.trainer.model, federation.trainer.layers
    index = {id(variable): at for at, variable in enumerate(model.keras_model.weights)}
    shared: ModelState = layers.shared(model.variables)
    kinds = {
        **shared._asdict(),
        "local": layers.local(model.variables),
        "frozen": model.variables.frozen,
    }
    return {kind: [index[id(v)] for v in trees.leaves(own)] for kind, own in kinds.items()}


def write(federation: Federation, folder: Path) -> None:
    if runtime.backend.name != "tensorflow":
        raise InputError(
            "An export holds TensorFlow graphs. Make it with KERAS_BACKEND=tensorflow."
        )
    run = federation.run
    if run.takes_assignments or run.privacy:
        raise InputError(
            "An export draws plain cohorts of honest clients, so it cannot hold privacy, an "
            "attack, conditions or gossip. Export a simulation without them."
        )
    if any(stage.hides_uploads for stage in run.stages):
        raise InputError("TFF's own runtime has no secure sum. Export with the plain mean.")
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder} is not empty. Export to a new folder.")
    if type_trees.size_in_bytes(type_trees.type_of(federation.start)) > _MOST_WEIGHT_BYTES:
        raise InputError("An export holds up to 1 GiB of weights. Use a smaller model.")
    from federated.runtime import graph_defs  # imports TensorFlow

    constants = trees.map_leaves(np.asarray, federation.start.frozen)
    process = federation.process_for(data_type(federation.population.form))  # of rows, not features
    computations = {
        "initialize": process.initialize,
        "next": process.next,
        "initial_client_state": process.initial_client_state,
        "frozen": runtime.local_computation()(lambda: constants.map(ops.convert_to_tensor)),
    }
    if process.personal_model:
        computations["personal_model"] = process.personal_model
    contents = {f"{name}.pb": graph_defs.serialize(one) for name, one in computations.items()}
    manifest = {
        "format_version": FORMAT_VERSION,
        "algorithm": repr(run.algorithm),
        "scored": run.scored_model,
        "personalizes": run.algorithm.personalizes,
        "algorithm_has_local_layers": bool(run.algorithm.local_layers),
        "rules": federation.ledger.rules._asdict(),
        "learning_rates": federation.start_rates.tolist(),
        "weights": _weight_positions(federation),
    }
    (folder / "scheduling").mkdir(parents=True)
    for source, target in _SOURCES.items():
        shutil.copyfile(Path(__file__).parents[1] / source, folder / target)
    for name, content in contents.items():
        (folder / name).write_bytes(content)
    # Last, so that a folder that was cut short does not load.
    (folder / "manifest.json").write_text(json.dumps(manifest, indent=2), encoding="utf-8")
