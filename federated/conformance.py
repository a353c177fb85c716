"""Checks that an algorithm of your own behaves as the runtime expects."""

import copy
import tempfile
import warnings
from collections.abc import Iterator
from typing import Any

import keras
import numpy as np

from federated import aggregators, attacks, compression, trees
from federated.algorithms.base import Algorithm, gossips
from federated.privacy.mechanism import Privacy
from federated.privacy.rows import RowPrivacy
from federated.scheduling.conditions import Conditions
from federated.simulation import Simulation
from tfgda.errors import InputError

__all__ = ["check"]

_SIZES = {"a": 5, "b": 8, "c": 7, "d": 8}
_ROUNDS_TO_LEARN = 60


def _simulation(algorithm: Algorithm, **options: Any) -> Simulation:
    """A small classifier over four clients with unlike inputs and sizes."""
    rng, clients = np.random.default_rng(0), {}
    for id_, size in _SIZES.items():
        y = rng.permutation(size) % 3
        clients[id_] = 2 * np.eye(3)[y] + (rng.normal(size=(size, 3)) + rng.normal(size=3)) / 4, y
    layers = keras.layers.Dense(8, "tanh"), keras.layers.Dense(3)
    model = keras.Sequential([keras.Input((3,)), *layers])
    model.set_weights([rng.normal(size=weight.shape) / 3 for weight in model.weights])
    model.compile(keras.optimizers.SGD(0.1), keras.losses.SparseCategoricalCrossentropy(True))
    return Simulation(model, copy.deepcopy(algorithm), clients, **{"batch_size": 4} | options)


def _state(simulation: Simulation) -> np.ndarray:
    clients = [(simulation.client_state(i), simulation.get_client_weights(i)) for i in _SIZES]
    parts = simulation.get_weights("cloud"), simulation.server_state, clients
    return np.concatenate([np.ravel(np.asarray(leaf, float)) for leaf in trees.leaves(parts)])


def _require(holds: Any, failure: str) -> None:
    if not holds:
        raise AssertionError(failure)


def _check_rounds(algorithm: Algorithm) -> None:
    compiled, eager = _simulation(algorithm), _simulation(algorithm, lowering="eager")
    drawn, start = None if gossips(algorithm) else 2, 0.0
    for cohort in ("ab", "bc", "a", "cda") if drawn else ["abcd"] * 4:
        logs, before = compiled.run_round(cohort), _state(eager)
        start = start or logs["loss"]
        eager.run_round(cohort[::-1])
        after = _state(eager)
        _require(
            not logs["clients_left_out"] and np.isfinite(after).all() and (before != after).any(),
            f"Round {compiled.rounds} changed nothing or left a client out, or some value is "
            "not finite. Look for a division by a state that starts at zero.",
        )
    _require(
        np.allclose(_state(compiled), after, rtol=1e-3, atol=1e-4),
        "Compiled and uncompiled rounds differ. The methods are traced once, so keep what "
        "changes in a state or in step.carry, and draw from keras.random and not from NumPy.",
    )
    with tempfile.TemporaryDirectory() as folder:
        half, total = compiled.rounds + 2, _ROUNDS_TO_LEARN
        compiled.fit(half, drawn, verbose=0, checkpoint_dir=folder)
        losses = compiled.fit(total - half, drawn, verbose=0).history["loss"]
        resumed = _simulation(algorithm)
        resumed.fit(total, drawn, verbose=0, checkpoint_dir=folder)
    _require(
        np.array_equal(_state(compiled), _state(resumed)),
        "A resumed run differs from an unbroken one. Keep all that changes in the states.",
    )
    _require(
        not compiled.diverged and np.mean(losses[-5:]) < start / 2,
        f"The loss did not halve in {total} rounds of an easy task: from {start:.3g} it "
        f"went to {losses[-1]:.3g}. Check the signs; the pseudo-gradient is to be subtracted.",
    )


def _check_padding(algorithm: Algorithm) -> None:
    """One client's rows, as a batch of their own size and as a padded one."""
    options = {"local_steps": 2, "lowering": "eager"}
    runs = [_simulation(algorithm, batch_size=size, **options) for size in (_SIZES["a"], 8)]
    for run in runs:
        run.run_round("a")
    _require(
        np.allclose(_state(runs[0]), _state(runs[1]), rtol=1e-3, atol=1e-4),
        "The rows that pad a short batch change the result. Weight by step.batch.mask, or give "
        "step.gradient a value for each row.",
    )


def _combinations(algorithm: Algorithm) -> Iterator[str]:
    parts: dict[str, dict[str, Any]] = {
        "a server optimizer": {"server_optimizer": keras.optimizers.SGD(1.0)},
        "privacy": {"privacy": Privacy(noise_multiplier=1), "local_steps": 2},
        "row privacy": {"privacy": RowPrivacy(1)},
        "a secure sum": {"aggregator": aggregators.SecureSum()},
        "a robust rule": {"aggregator": aggregators.Median()},
        "a norm bound": {"aggregator": aggregators.NormBound()},
        "compression": {"compression": compression.TopK()},
        "an attack": {"attack": attacks.SignFlip(["a"])},
        "absent or late clients": {"conditions": Conditions(dropout=0.1)},
        "a buffer": {"conditions": Conditions(buffer=2)},
    }
    for name, options in parts.items():
        try:
            _simulation(algorithm, **options)
            yield f"combines with {name}"
        except InputError as refusal:
            yield f"refuses {name}: {str(refusal).partition(': ')[2] or refusal}"


def check(algorithm: Algorithm, verbose: bool = True) -> list[str]:
    """Runs the algorithm on a small classifier, and tries it with each other part of a run.

    It shows that the algorithm is sound as a program, not that it follows your paper.

    Args:
        algorithm: it is copied.
        verbose: whether to print what it returns.

    Returns:
        The names of the checks, and then a line for each part: "combines with …" or "refuses …".

    Raises:
        AssertionError: at the first check that fails, with its likely cause.
    """
    passed = ["finite", "compiled as uncompiled, in any order", "resumes", "learns"]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)
        _check_rounds(algorithm)
        if not gossips(algorithm):  # which takes no round of one client
            _check_padding(algorithm)
            passed.append("ignores padding")
        lines = [*passed, *_combinations(algorithm)]
    if verbose:
        print(f"{algorithm!r}:", *lines, sep="\n  ")
    return lines
