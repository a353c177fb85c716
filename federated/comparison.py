"""Runs several algorithms on equal terms."""

import collections
import copy
import inspect
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import keras

from federated.algorithms.base import Algorithm
from federated.data import origins
from federated.population.checks import check_clients, sizes_of
from federated.run import Run
from federated.simulation import Simulation
from federated.training import compatibility
from tfgda.errors import InputError
from tfgda.runs import file_names
from tfgda.swapping import rewinder

_FILE_WRITERS = (
    keras.callbacks.CSVLogger | keras.callbacks.ModelCheckpoint | keras.callbacks.TensorBoard
)


def _named(algorithms: Sequence[Algorithm] | Mapping[str, Algorithm]) -> dict[str, Algorithm]:
    if isinstance(algorithms, Mapping):
        return dict(algorithms)
    kinds = collections.Counter(map(type, algorithms))
    named = {type(a).__name__ if kinds[type(a)] == 1 else repr(a): a for a in algorithms}
    if len(named) < len(algorithms):
        raise InputError("An algorithm is listed twice. Drop one, or name them in a dict.")
    return named


def compare(
    model: keras.Model,
    algorithms: Sequence[Algorithm] | Mapping[str, Algorithm],
    clients: Mapping[Any, Any],
    rounds: int,
    clients_per_round: int | None = None,
    **options: Any,
) -> dict[str, keras.callbacks.History]:
    """Fits each algorithm from the model's weights, on the same cohorts and batches.

    The model is left as it was. Under privacy, each draws secret cohorts of its own.

    Args:
        model: a compiled Keras model.
        algorithms: a list, or a dict that names them.
        clients: as for `Simulation`.
        rounds: as for `Simulation.fit`.
        clients_per_round: as for `Simulation.fit`.
        **options: the keywords of `Simulation` and of its `fit`. Each algorithm gets copies
            of the `callbacks`, or else that is a function which takes its name and returns its own.
            Each has a numbered folder within a `checkpoint_dir`, or a named one in an `output_dir`.

    Returns:
        Each algorithm's History by name. Its `weights` are the final model's.
    """
    named = _named(algorithms)
    of_fit = {
        k: options.pop(k) for k in inspect.signature(Simulation.fit).parameters if k in options
    }
    compatibility.check_model(model)
    clients = check_clients(given := clients, model)  # reads any datasets once
    sizes = set(sizes_of(clients).values())
    for algorithm in named.values():  # now, so that no refusal comes after hours
        run = Run(algorithm, **options)
        run.setup(model, sizes)
        run.check_cohort(clients_per_round or len(clients), len(clients))
        if run.privacy:
            run.privacy._check_one_run(len(named))

    folder, output = of_fit.pop("checkpoint_dir", None), of_fit.pop("output_dir", None)
    inner = file_names.distinct(list(named))
    callbacks, histories = of_fit.pop("callbacks", None) or (), {}
    if not callable(callbacks) and any(isinstance(c, _FILE_WRITERS) for c in callbacks):
        raise InputError(
            "The algorithms would overwrite each other's files. Give callbacks as a function of "
            "the name, such as lambda name: [CSVLogger(f'{name}.csv')]."
        )
    for position, (name, algorithm) in enumerate(named.items()):
        simulation = Simulation(model, algorithm, clients, **options)
        simulation._notes |= origins.notes_of(given)
        of_fit["checkpoint_dir"] = folder and Path(folder, str(position))
        of_fit["output_dir"] = output and Path(output, inner[position])
        # Callbacks may change the learning rate.
        rewind = rewinder([*model.weights, *model.optimizer.variables])
        history = getattr(model, "history", None)
        if of_fit.get("verbose", 1):
            print(name)
        try:
            own = callbacks(name) if callable(callbacks) else list(map(copy.copy, callbacks))
            histories[name] = simulation.fit(rounds, clients_per_round, callbacks=own, **of_fit)
            histories[name].weights = simulation.get_weights()
        finally:
            model.history = history
            rewind()
    return histories
