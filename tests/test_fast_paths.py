"""Each shortcut of the runtime gives what the plain way does."""

import inspect
import re

import keras
import numpy as np
import pytest
from keras import layers, ops

import federated
from federated.execution import assembly, features
from federated.runtime import backend
from federated.training import frozen_part
from helpers import assert_close, classifier
from tfgda import InputError

SPARSE = keras.losses.SparseCategoricalCrossentropy(from_logits=True)


def clients_of(sizes, tokens=False):
    rng = np.random.default_rng(0)
    if tokens:
        return {at: tuple(rng.integers(3, size=(2, n, 4))) for at, n in enumerate(sizes)}
    return {at: (rng.normal(size=(n, 4)), rng.integers(3, size=n)) for at, n in enumerate(sizes)}


class Spread(layers.Layer):
    def call(self, x):
        self.add_loss(ops.std(x))
        return x


def masked():
    body = layers.Embedding(3, 4, mask_zero=True), layers.GRU(4, return_sequences=True)
    model = keras.Sequential([keras.Input((4,), dtype="int32"), *body, layers.Dense(3)])
    model.compile(keras.optimizers.SGD(0.1), SPARSE, metrics=["accuracy"])
    return model


def with_own_loss():
    model = classifier()
    model.compile(keras.optimizers.SGD(0.1), lambda y, out: ops.sqrt(SPARSE(y, out)))
    return model


@pytest.mark.slow
@pytest.mark.parametrize(
    "make", [masked, with_own_loss, lambda: classifier(layers.Dense(4), Spread())]
)
def test_unequal_clients_take_the_steps_of_keras_in_few_programs(make):
    if backend.name == "jax" and make is not masked:
        pytest.skip("JAX compiles these for each size")
    # Each client's rows are alike or make one batch, so that their order does not matter.
    clients = clients_of([2, 3, 5, 1, 1], tokens=make is masked)
    for at, rows in [(3, 13), (4, 16)]:
        clients[at] = tuple(np.repeat(part, rows, axis=0) for part in clients[at])
    model = make()
    start = model.get_weights()
    options = {"batch_size": 8, "local_epochs": 2}
    simulation = federated.Simulation(model, federated.FedAvg(), clients, **options)
    simulation.fit(1, verbose=0)
    assert simulation._runtime.compilations <= 3
    scores = simulation.evaluate_clients(clients)
    assert simulation._runtime.compilations <= 5
    for at in (0, 2):
        expected = model.evaluate(*clients[at], verbose=0, return_dict=True)
        assert_close([scores[at][name] for name in expected], list(expected.values()), 1e-5)
    total = [0] * len(start)
    for x, y in clients.values():
        model.set_weights(start)
        model.fit(x, y, 8, 2, verbose=0)
        total = [t + len(x) / 39 * w for t, w in zip(total, model.get_weights(), strict=True)]
    assert_close(simulation.get_weights(), total, 1e-5)


@pytest.mark.slow
def test_tiny_clients_in_groups_train_as_they_do_one_by_one(monkeypatch):
    clients = clients_of([0, *np.random.default_rng(0).integers(1, 9, 49)])
    clients[7] = clients[7][0] * 1e30, clients[7][1]

    def fitted(in_groups):
        options = {"batch_size": 4, "local_layers": "head"}
        simulation = federated.Simulation(classifier(), federated.Scaffold(), clients, **options)
        assert simulation._runtime._in_groups == in_groups
        with pytest.warns(RuntimeWarning, match="Left out"):
            simulation.fit(2, verbose=0)
        simulation.run_round([3])
        return [simulation.get_client_weights(at) for at in (0, 3, 49)], simulation.client_state(20)

    grouped = fitted(True)
    monkeypatch.setattr(assembly, "_MANY_CLIENTS", 100)
    assert_close(grouped, fitted(False), 1e-5)


@pytest.mark.parametrize("make", [classifier, with_own_loss])
def test_many_clients_are_scored_as_each_is_alone(make, monkeypatch, capsys):
    clients = clients_of([*np.random.default_rng(0).choice([0, 1, 3, 40], 400), 600])
    simulation = federated.Simulation(make(), federated.FedAvg(), clients_of([4]))
    monkeypatch.setattr("tfgda.slow_work._SECONDS", 0)
    scores = simulation.evaluate_clients(clients)
    assert list(scores) == [at for at, (x, _) in clients.items() if len(x)]
    assert capsys.readouterr().err.endswith(f"{len(scores)} of {len(scores)}\n")
    for at in [*list(scores)[::30], 400]:
        alone = simulation.evaluate(clients[at])
        assert scores[at] == pytest.approx({"examples": len(clients[at][0]), **alone}, rel=1e-5)


def test_a_wrong_label_among_many_clients_names_its_own():
    clients = clients_of([2] * 50)
    clients[31][1][0] = 3
    with pytest.raises(InputError, match="client 31"):
        federated.Simulation(classifier(), federated.FedAvg(), clients)


def on_a_backbone(*middle, skip=False):
    """Only the last layer of the nested backbone trains, and the head."""
    keras.utils.set_random_seed(0)
    below = [layers.Dense(6, "tanh"), layers.BatchNormalization(), *middle, layers.Dense(5, "tanh")]
    for layer in below:
        layer.trainable = False
    inputs = keras.Input((4,))
    x = keras.Sequential([keras.Input((4,)), *below, layers.Dense(4)])(inputs)
    model = keras.Model(inputs, layers.Dense(3)(x + inputs if skip else x))
    model.compile(keras.optimizers.SGD(0.1), SPARSE)
    return model, below


def test_the_frozen_part_ends_below_whatever_draws_or_trains(monkeypatch):
    monkeypatch.setattr(frozen_part, "_LEAST_WEIGHTS", 1)
    for middle, last in [(layers.Dropout(0.0), 3), (layers.Dropout(0.5), 1), (Spread(), 1)]:
        model, below = on_a_backbone(middle)
        part = frozen_part.FrozenPart(model, model.trainable_weights)
        assert (part.last, part.needs_inputs) == ([below[last]], False)


def test_no_augmentation_of_keras_is_taken_for_constant():
    names = [name for name in dir(layers) if re.search("Rand|Mix|Noise|Solar|Equal|AutoC", name)]
    needed = {"factor": 1, "stddev": 0.1, "height": 2, "width": 2}
    needed |= {"height_factor": 0.1, "width_factor": 0.1}
    assert len(names) > 20
    for kind in (getattr(layers, name) for name in names):
        given = inspect.signature(kind.__init__).parameters.values()
        options = {p.name: needed.get(p.name, (0, 1)) for p in given if p.default is p.empty}
        options = {name: value for name, value in options.items() if name not in ("self", "kwargs")}
        assert not frozen_part._is_constant(kind(**options)), kind
    assert frozen_part._is_constant(layers.Resizing(2, 2))


def test_a_frozen_layer_that_a_wrapper_calls_too_is_not_kept(monkeypatch):
    monkeypatch.setattr(frozen_part, "_LEAST_WEIGHTS", 1)
    x, shared = keras.Input((2, 4)), layers.Dense(4, trainable=False)
    model = keras.Model(x, shared(x) + layers.TimeDistributed(shared)(layers.Dense(4)(x)))
    assert frozen_part.FrozenPart(model, model.trainable_weights).last == []


def test_held_out_inputs_keep_their_dtype_on_the_way_to_features(monkeypatch):
    monkeypatch.setattr(frozen_part, "_LEAST_WEIGHTS", 1)
    model, (x, y) = on_a_backbone()[0], clients_of([9])[0]
    simulation = federated.Simulation(model, federated.FedAvg(), {0: (abs(x).astype("uint8"), y)})
    assert simulation._model.last_frozen
    assert_close(simulation.evaluate((x, y))["loss"], model.evaluate(x, y, verbose=0), 1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("skip", [False, True])
def test_frozen_layers_are_computed_once_for_a_row(skip, monkeypatch):
    clients, computed, compute = clients_of([5, 9, 3]), [], features.Features.__call__

    def counting(self, own):
        computed.append(len(own.y))
        return compute(self, own)

    def fitted():
        model, _ = on_a_backbone(skip=skip)
        simulation = federated.Simulation(model, federated.MOON(), clients, batch_size=4)
        history = simulation.fit(3, validation_data=clients[1], verbose=0).history
        rows = sum(computed)
        simulation.set_weights([1.5 * weight for weight in simulation.get_weights()])
        simulation.run_round([0, 1])
        return rows, (history["val_loss"], simulation.get_client_weights(2, tuning_epochs=1))

    monkeypatch.setattr(features.Features, "__call__", counting)
    rows, plain = fitted()
    assert rows == 0
    monkeypatch.setattr(frozen_part, "_LEAST_WEIGHTS", 1)
    rows, kept = fitted()
    assert rows == 17 + 9
    assert_close(kept, plain, 1e-5)


def test_what_keras_then_does_to_the_model_leaves_the_run_as_it_is():
    model, clients = on_a_backbone()[0], clients_of([5])
    simulation = federated.Simulation(model, federated.FedAvg(), clients)
    simulation.run_round([0])
    before = simulation.get_weights()
    model.fit(*clients[0], verbose=0)
    for weight in model.weights:
        weight.assign_add(np.ones(weight.shape, "float32"))
    assert_close(simulation.get_weights(), before, 0)
