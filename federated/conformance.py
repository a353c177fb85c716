"""Checks that an algorithm of your own behaves as the runtime expects."""

import copy
import tempfile
import warnings
from typing import Any

import keras
import numpy as np

from federated import trees
from federated.algorithms.base import Algorithm
from federated.simulation import Simulation

__all__ = ["check"]

_COHORTS = ("ab", "bc", "a", "cda")
_ROUNDS_TO_LEARN = 40


def _simulation(algorithm: Algorithm, **options: Any) -> Simulation:
    """A linear regression over four clients with unlike inputs."""
    rng = np.random.default_rng(0)
    inputs = {id_: rng.normal(size=(8, 3)) + rng.normal(size=3) / 2 for id_ in "abcd"}
    clients = {id_: (x, x @ [1.0, -2.0, 0.5] + 1) for id_, x in inputs.items()}
    dense = keras.layers.Dense(1, kernel_initializer="zeros", name="dense")
    model = keras.Sequential([keras.Input((3,)), dense])
    model.compile(keras.optimizers.SGD(0.02), "mse")
    return Simulation(model, copy.deepcopy(algorithm), clients, batch_size=4, **options)


def _state(simulation: Simulation) -> np.ndarray:
    clients = [simulation.client_state(id_) for id_ in "abcd"]
    parts = simulation.get_weights("cloud"), simulation.server_state, clients
    return np.concatenate([np.ravel(np.asarray(leaf, float)) for leaf in trees.leaves(parts)])


def _require(holds: Any, failure: str) -> None:
    if not holds:
        raise AssertionError(failure)


def check(algorithm: Algorithm) -> list[str]:
    """Runs the algorithm on a small regression, and returns the names of the checks.

    It shows that the algorithm is sound as a program, not that it follows your paper.

    Raises:
        AssertionError: at the first check that fails, with its likely cause.
    """
    compiled, eager = _simulation(algorithm), _simulation(algorithm, lowering="eager")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)
        start = 0.0
        for cohort in _COHORTS:
            logs, before = compiled.run_round(cohort), _state(eager)
            start = start or logs["loss"]
            eager.run_round(cohort[::-1])
            _require(
                not logs["clients_left_out"] and not np.array_equal(before, _state(eager)),
                f"Round {compiled.rounds} changed nothing or left a client out, so some value is "
                "not finite. Look for a division by a state that starts at zero.",
            )
        _require(
            np.allclose(_state(compiled), _state(eager), rtol=1e-3, atol=1e-4),
            "Compiled and uncompiled rounds differ. The methods are traced once, so keep what "
            "changes in the server's or the client's state, and draw nothing from NumPy.",
        )
        with tempfile.TemporaryDirectory() as folder:
            half, total = compiled.rounds + 2, _ROUNDS_TO_LEARN
            compiled.fit(half, 2, verbose=0, checkpoint_dir=folder)
            losses = compiled.fit(total - half, 2, verbose=0).history["loss"]
            resumed = _simulation(algorithm)
            resumed.fit(total, 2, verbose=0, checkpoint_dir=folder)
        _require(
            np.array_equal(_state(compiled), _state(resumed)),
            "A resumed run differs from an unbroken one. Keep all that changes in the states.",
        )
    _require(
        not compiled.diverged and np.mean(losses[-5:]) < start / 2,
        f"The loss did not halve in {total} rounds of an easy regression: from {start:.3g} it "
        f"went to {losses[-1]:.3g}. Check the signs; the pseudo-gradient is to be subtracted.",
    )
    return ["finite", "compiled as uncompiled, in any order", "resumes", "learns"]
