"""Small models and populations for the tests."""

import keras
import numpy as np
import pytest

import federated
from federated import trees
from federated.runtime import backend

COMPILED_LOWERINGS = [name for name in backend.lowerings if name not in ("eager", "mixed")]
ALGORITHMS = {
    "fedavg": federated.FedAvg,
    "fedprox": federated.FedProx,
    "scaffold": federated.Scaffold,
    "scaffold_m": federated.ScaffoldM,
    "feddyn": federated.FedDyn,
    "adabest": federated.AdaBest,
}
RECENT = {
    name.lower(): getattr(federated, name)
    for name in (
        *("FedSAM", "FedCM", "MoFedSAM", "FedACG", "FedSpeed", "FedSMOO", "FedGMT"),
        *("FedNTD", "FedLC", "MOON", "Ditto", "FedRep", "QFedAvg"),
    )
}


def classifier(*middle, optimizer=None, metrics=("accuracy",)):
    """The 4-5-3 tanh network, with the same start each time."""
    keras.utils.set_random_seed(0)
    model = keras.Sequential(
        [keras.Input((4,)), *middle, keras.layers.Dense(5, "tanh"), keras.layers.Dense(3)]
    )
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(optimizer or keras.optimizers.SGD(0.1), loss, metrics=list(metrics))
    return model


def population(*sizes, seed=0):
    """Clients "a", "b", ... with unlike inputs."""
    rng = np.random.default_rng(seed)
    return {
        chr(ord("a") + index): (
            (rng.normal(size=(size, 4)) + rng.normal(size=4)).astype("float32"),
            rng.integers(3, size=size),
        )
        for index, size in enumerate(sizes)
    }


def overflowing(size=6):
    """A client of finite numbers that overflow in a model without tanh."""
    return np.full((size, 4), 3e38, "float32"), np.zeros(size)


def linear(optimizer=None, inputs=4):
    model = keras.Sequential(
        [keras.Input((inputs,)), keras.layers.Dense(1, use_bias=False, kernel_initializer="ones")]
    )
    model.compile(optimizer or keras.optimizers.SGD(0.05), "mse")
    return model


def flat(tree):
    return np.concatenate([np.ravel(np.asarray(leaf)) for leaf in trees.leaves(tree)])


def assert_close(actual, expected, atol=1e-5):
    np.testing.assert_allclose(flat(actual), flat(expected), atol=atol, rtol=0, equal_nan=False)


def assert_same(actual, expected):
    assert_close(actual, expected, atol=0)


def assert_steps_as_keras(make, data, steps=2, atol=1e-5):
    """A larger, idle client makes the batch a padded one."""
    ours, theirs = make(), make()
    theirs.set_weights(ours.get_weights())
    larger = keras.tree.map_structure(lambda array: np.concatenate([array, array[:3]]), data)
    simulation = federated.Simulation(
        ours, federated.FedAvg(), {"a": data, "idle": larger}, local_epochs=steps, batch_size=64
    )
    logs = simulation.run_round(["a"])
    each = [theirs.train_on_batch(*data, return_dict=True) for _ in range(steps)]
    expected = {name: np.mean([step[name] for step in each]) for name in each[0]}
    assert_close(ours.get_weights(), theirs.get_weights(), atol)
    assert {name: logs[name] for name in expected} == pytest.approx(expected, abs=atol)
    scores = theirs.evaluate(*data[:2], sample_weight=(*data, None)[2], verbose=0, return_dict=True)
    assert simulation.evaluate(data) == pytest.approx(scores, abs=atol)


def quadratics(count):
    """For `linear(inputs=1)`: clients whose gradients are a_i(w − c_i), then a and c."""
    rng = np.random.default_rng(0)
    a, c = rng.uniform(1, 4, count), rng.normal(0, 2, count)
    roots = np.sqrt(a / 2)
    return {i: (roots[i].reshape(1, 1), roots[[i]] * c[i]) for i in range(count)}, a, c


def pulling(updates, sizes=None):
    """A model at zero, and clients whose pseudo-gradients are these `updates` in every round."""
    updates = np.asarray(updates, "float32")
    model = linear(inputs=updates.shape[1])
    model.set_weights([np.zeros((updates.shape[1], 1))])
    # Far above its targets, the absolute error has the mean input as its gradient.
    model.compile(keras.optimizers.SGD(1.0), "mae")
    pairs = zip(updates, [1] * len(updates) if sizes is None else sizes, strict=True)
    return model, {i: (np.tile(row, (n, 1)), np.full(n, -1e18)) for i, (row, n) in enumerate(pairs)}
