"""A later process takes over traces and programs, and only those that are its own."""

import json
import os
import subprocess
import sys

import keras
import numpy as np
import pytest
from keras import layers

import federated
from federated.runtime import backend, disk_cache, fingerprint
from helpers import assert_same, classifier, population

# It builds an unseeded model, as a user's script may, and then sets its weights.
SCRIPT = """
import json, sys, keras, numpy as np, federated
from federated.runtime import backend

traces = []
for name in ("trace", "result_types"):
    class Counting:
        def __init__(self, call): self.call = call
        def __get__(self, *_): return lambda *a: (traces.append(1), self.call(backend, *a))[1]
    setattr(type(backend), name, Counting(getattr(type(backend), name)))
middle = [keras.layers.Embedding(9, 4), keras.layers.Dropout(0.5), keras.layers.Flatten()]
model = keras.Sequential([keras.Input((2,), dtype="int32"), *middle, keras.layers.Dense(1)])
model.set_weights([np.linspace(0, 1, w.size).reshape(w.shape) for w in model.get_weights()])
model.compile("adam", "mse")
x = np.arange(18).reshape(9, 2) % 9
simulation = federated.Simulation(model, federated.AdaBest(), {0: (x, x[:, 0])}, batch_size=4)
loss = simulation.fit(2, verbose=0).history["loss"]
try:
    simulation.add_clients({1: (x + 1, x[:, 0])})
except federated.runtime.context.InputError as error:
    print(json.dumps([loss, len(traces), str(error)]))
"""


@pytest.fixture
def cache(monkeypatch, tmp_path):
    monkeypatch.setenv("TFGDA_CACHE", str(tmp_path))
    return tmp_path / "programs"


@pytest.mark.slow
@pytest.mark.skipif(not backend.stores_programs, reason="JAX traces again, and has its own cache")
def test_a_later_process_traces_nothing_and_damage_changes_no_result(cache):
    def run():
        done = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True)
        assert not done.returncode, done.stderr
        return json.loads(done.stdout)

    def entries():
        return {path.name: path.stat().st_ino for path in cache.iterdir()}

    loss, traces, refusal = run()
    written = entries()
    assert traces > 10
    assert "holds the id 9" in refusal
    assert any(b"xla_compile_cache" in path.read_bytes() for path in cache.iterdir())
    again = run()
    assert again[::2] == [loss, refusal]
    assert again[1] <= 1  # the start, which runs uncompiled
    assert entries() == written
    for at, path in enumerate(sorted(cache.iterdir())):
        whole = path.read_bytes()
        path.write_bytes([whole[:-1] + bytes([whole[-1] ^ 1]), whole[:40], whole][at % 3])
    assert run()[::2] == [loss, refusal]


@pytest.mark.parametrize("lowering", ["xla", "mixed"])
def test_stored_programs_give_the_results_of_fresh_ones(lowering, cache, monkeypatch):
    if not backend.stores_programs:
        pytest.skip("JAX has its own cache")

    def fitted():
        federated.runtime.programs.shared_program.cache_clear()
        model = classifier()
        model.compile("sgd", lambda y, out: keras.ops.std(keras.ops.erf(out)))
        options = {"batch_size": 4, "lowering": lowering}
        simulation = federated.Simulation(model, federated.FedAvg(), population(6, 6), **options)
        simulation.fit(2, verbose=0)
        return simulation.get_weights()

    stored = fitted()
    assert any(cache.iterdir())
    monkeypatch.setenv("TFGDA_CACHE", "off")
    assert_same(stored, fitted())


def model_with(change=None, swapped=False, **dense):
    keras.utils.clear_session()  # which numbers the names anew
    inputs = keras.Input((4,))
    first = layers.Dense(4, **dense)(
        layers.Dropout(0.1)(layers.Normalization(mean=0, variance=1)(inputs))
    )
    model = keras.Model(inputs, layers.Subtract()([inputs, first][:: -1 if swapped else 1]))
    model.compile("sgd", "mse")
    if change:
        change(model)
    return model


def test_whatever_a_trace_depends_on_changes_the_fingerprint():
    variants = [
        model_with(),
        model_with(swapped=True),
        model_with(activation="relu"),
        model_with(activation="tanh"),
        model_with(kernel_regularizer="l2"),
        model_with(kernel_regularizer=keras.regularizers.L2(0.5)),
        model_with(kernel_constraint="unit_norm"),
        model_with(dtype="mixed_float16"),
        model_with(lambda model: setattr(model.layers[2], "rate", 0.2)),
        model_with(lambda model: setattr(model.layers[1], "mean", np.ones((1, 4)))),
        model_with(lambda model: setattr(model.layers[3].bias, "trainable", False)),
        model_with(lambda model: model.compile("sgd", "mae")),
        model_with(lambda model: model.compile(keras.optimizers.SGD(clipnorm=1), "mse")),
    ]
    prints = list(map(fingerprint.of, variants))
    assert len(set(prints) - {None}) == len(variants)
    # Other starting weights and seeds are arguments.
    assert fingerprint.of(model_with()) == fingerprint.of(model_with())
    before = keras.config.epsilon()
    keras.config.set_epsilon(1e-3)
    try:
        assert fingerprint.of(variants[0]) != prints[0]
    finally:
        keras.config.set_epsilon(before)


def test_a_hub_backbone_has_the_same_fingerprint_each_time_it_is_built():
    import keras_hub

    def build():
        keras.backend.clear_session()
        model = keras_hub.models.DistilBertBackbone(9, 1, 1, 4, 4)
        return model, fingerprint.of(model)

    _, first, second = build(), build(), build()  # Keras changes the class's bases at first
    assert first[1] == second[1] is not None


def test_code_of_ones_own_has_no_fingerprint(monkeypatch):
    class Own(federated.FedAvg):
        pass

    assert fingerprint.of(federated.FedAvg(), model_with())
    assert not fingerprint.of(Own())
    assert not fingerprint.of(model_with(activation=lambda x: x))
    config = layers.Lambda(lambda x: 2 * x).get_config()
    assert not fingerprint.of(layers.Lambda.from_config(config, safe_mode=False))
    for owner, name in [(layers.Dense, "call"), (federated.LocalTrainer, "train")]:
        with monkeypatch.context() as patch:
            patch.setattr(owner, name, lambda *_: None)
            assert not fingerprint.of(layers.Dense(1))
    monkeypatch.setattr(fingerprint, "_AT_IMPORT", [])
    assert not fingerprint.of(federated.FedAvg())


def test_another_processor_misses_and_the_oldest_entries_go(cache, monkeypatch):
    monkeypatch.setattr(disk_cache, "MOST_BYTES", 60_000)
    for at, name in enumerate("abcd"):
        disk_cache.write(name, bytes(10_000))
        os.utime(disk_cache._path(name), (at, at))
    assert disk_cache.read("a")
    disk_cache.write("e", bytes(10_000))
    assert [name for name in "abcde" if disk_cache.read(name)] == list("acde")
    monkeypatch.setattr(disk_cache, "_machine", lambda: "another")
    assert disk_cache.read("a") is None


def test_a_cache_that_cannot_be_written_costs_only_time(cache):
    cache.touch()
    simulation = federated.Simulation(classifier(), federated.FedAvg(), population(4))
    assert np.isfinite(simulation.run_round("a")["loss"])
