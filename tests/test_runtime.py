"""The runtime executes federated computations: ours, and ones written by hand."""

import gc
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import federated_language as fl
import keras
import numpy as np
import psutil
import pytest
from keras import layers, ops

import federated
import tfgda
from federated import runtime
from federated.runtime import backend
from federated.runtime.layout import padded_size
from helpers import COMPILED_LOWERINGS, assert_close, assert_same, classifier, linear, population
from tfgda import InputError

FLOAT = fl.TensorType(np.float32)
AT_CLIENTS = fl.FederatedType(FLOAT, fl.CLIENTS)


@pytest.mark.parametrize("lowering", backend.lowerings)
def test_a_computation_with_two_exchanges(lowering):
    @runtime.local_computation(FLOAT, FLOAT)
    def squared_deviation(value, mean):
        return (value - mean) ** 2

    @fl.federated_computation(AT_CLIENTS, AT_CLIENTS)
    def moments(values, weights):
        mean = fl.federated_mean(values, weights)
        squares = fl.federated_map(squared_deviation, (values, fl.federated_broadcast(mean)))
        count = fl.federated_sum(fl.federated_value(1, fl.CLIENTS))
        return {"mean": mean, "spread": fl.federated_mean(squares), "each": squares, "count": count}

    with fl.framework.get_context_stack().install(runtime.Runtime(lowering, chunk_size=2)):
        result = moments([1.0, 2.0, 5.0], [2.0, 1.0, 1.0])
    each = (np.array([1, 2, 5]) - 2.25) ** 2
    assert_close(result, {"mean": 2.25, "spread": each.mean(), "each": each, "count": 3})


@pytest.mark.parametrize("lowering", backend.lowerings)
def test_an_aggregate_that_gathers(lowering):
    vector = fl.TensorType(np.float32, [None])
    zero = runtime.local_computation()(lambda: ops.zeros((0,)))
    append = runtime.local_computation(vector, FLOAT, result=vector)(
        lambda v, x: ops.concatenate([v, x[None]])
    )
    merge = runtime.local_computation(vector, vector, result=vector)(
        lambda a, b: ops.concatenate([a, b])
    )
    median = runtime.local_computation(vector, result=FLOAT)(ops.median)

    @fl.federated_computation(AT_CLIENTS)
    def federated_median(values):
        return fl.federated_aggregate(values, zero(), append, merge, median)

    assert float(runtime.Runtime(lowering).invoke(federated_median, [9.0, 1.0, 4.0, 7.0, 2.0])) == 4


def test_unequal_lists_of_clients_are_refused():
    weighted = fl.federated_computation(
        lambda x, w: fl.federated_mean(x, w), AT_CLIENTS, AT_CLIENTS
    )
    with pytest.raises(InputError, match="one value for each client"):
        runtime.Runtime().invoke(weighted, ([1.0], [1.0, 2.0]))


def test_the_process_is_what_the_simulation_runs():
    simulation = federated.Simulation(classifier(), federated.AdaBest(), population(5, 8))
    process = simulation.process
    assert str(process.initialize.type_signature).endswith("@SERVER)")
    used = set()
    fl.framework.visit_postorder(
        process.next.to_building_block(), lambda node: used.add(getattr(node, "uri", None))
    )
    assert {
        "federated_broadcast",
        "federated_map",
        "federated_weighted_mean",
        "federated_sum",
    } <= used
    result = process.next(process.initialize(), *simulation.next_arguments("ab")[1:])
    simulation.run_round("ab")
    assert_same(result.state.cloud, simulation.get_weights("cloud"))
    assert_same(result.client_states[1].algorithm, simulation.client_state("a"))


def train(rounds=3, cohort=4, **options):
    simulation = federated.Simulation(
        classifier(),
        federated.AdaBest(),
        population(3, 17, 8, 11, 6),
        batch_size=4,
        local_epochs=2,
        **options,
    )
    simulation.fit(rounds, cohort, verbose=0)
    return simulation


@pytest.mark.slow
def test_the_result_depends_on_the_seed_but_not_on_lowering_or_chunks():
    expected = train(chunk_size=1).get_weights()
    assert_same(train(chunk_size=3).get_weights(), expected)
    assert_close(train(lowering=COMPILED_LOWERINGS[1], chunk_size=3).get_weights(), expected)
    # One short round, because eager steps are slow.
    other_seed = train(1, 1, seed=1).get_weights()
    assert_close(train(1, 1, seed=1, lowering="eager").get_weights(), other_seed)
    assert not np.allclose(train(1, 1).get_weights()[0], other_seed[0], atol=1e-3)


def test_f7_small_clients_take_only_their_own_steps():
    rows = []

    class Spy(layers.Identity):
        def call(self, x):
            rows.append(x.shape[0])
            return x

    simulation = federated.Simulation(
        classifier(Spy()),
        federated.FedAvg(),
        population(1, 7, 5000),
        batch_size=5,
        lowering="eager",
    )
    rows.clear()
    simulation.run_round("ab")
    assert rows == [5, 5, 5]


@pytest.mark.slow
@pytest.mark.parametrize("lowering", COMPILED_LOWERINGS)
def test_f11_changing_cohorts_keep_memory_and_compilations_bounded(lowering):
    clients = population(*range(1, 21))
    simulation = federated.Simulation(linear(), federated.AdaBest(), clients, lowering=lowering)
    memory, compilations = [], []
    for round_ in range(500):
        simulation.run_round(list(clients)[: 2 + round_ % 19])
        if round_ in (99, 499):
            gc.collect()
            memory.append(psutil.Process().memory_info().rss)
            compilations.append(simulation._runtime.compilations)
    # Vectorized, the 19 sizes are padded to 8, each with a wide and a narrow layout.
    assert compilations[0] == compilations[1] <= (2 * 8 + 1 if lowering == "vmap" else 6)
    assert memory[1] - memory[0] < 20e6


def test_padded_cohorts_waste_little():
    assert all(n <= padded_size(n) <= 4 * n / 3 for n in range(1, 5000))


SCRIPT = """
import sys, keras, federated, helpers
model = helpers.classifier(keras.layers.Dropout(0.3))
clients = helpers.population(9, 5, 7)
simulation = federated.Simulation(model, federated.AdaBest(), clients, batch_size=4)
data = helpers.population(9, seed=1)
simulation.fit(4, 2, validation_data=data, validation_freq=int(sys.argv[1]), verbose=0)
print(helpers.flat(model.get_weights()).tobytes().hex())
"""


@pytest.mark.slow
def test_f14_two_processes_agree_however_often_they_evaluate(monkeypatch, capsys):
    """One is this process, which saves importing Keras. The other hashes strings differently."""
    first = subprocess.check_output(
        [sys.executable, "-c", SCRIPT, "1"],
        cwd=Path(__file__).parent,
        env={**os.environ, "PYTHONHASHSEED": "random"},
        text=True,
    )
    monkeypatch.setattr(sys, "argv", ["-c", "4"])
    exec(SCRIPT, {})
    assert first == capsys.readouterr().out
    assert len(first.strip()) == 43 * 8


def test_the_lowering_follows_the_model_and_the_device(monkeypatch):
    def convolutional(layer):
        return keras.Sequential([keras.Input((16, 16, 32)), layer, layers.GlobalMaxPooling2D()])

    def chosen(model, sizes=(4, 4), loss="mse"):
        model.compile("sgd", loss)
        shapes = model.input_shape[1:], model.output_shape[1:]
        clients = {at: [np.random.rand(n, *s) for s in shapes] for at, n in enumerate(sizes)}
        return federated.Simulation(model, federated.FedAvg(), clients, batch_size=4).lowering

    monkeypatch.setattr(backend, "accelerator", lambda: None)
    native = "graph" if backend.name == "tensorflow" else "xla"
    assert chosen(classifier(), sizes=(5, 6)) == "xla"
    assert chosen(tfgda.models.cnn((32, 32, 3), 10)) == "xla"
    assert chosen(convolutional(layers.Conv2D(32, 3, strides=2))) == native
    assert chosen(convolutional(layers.DepthwiseConv2D(5))) == native
    mixed = "mixed" if backend.name == "tensorflow" else "xla"
    assert chosen(classifier(), (5, 6), lambda y, out: keras.ops.std(out - y)) == mixed
    monkeypatch.setattr(backend, "accelerator", lambda: "a GPU")
    assert runtime.choose_lowering(False, False) == ("vmap" if backend.name == "jax" else "xla")


@pytest.mark.skipif(backend.name != "tensorflow", reason="JAX compiles everything with XLA")
def test_an_operation_that_xla_lacks_falls_back_to_the_graph():
    model = keras.Sequential(
        [
            keras.Input((8, 8, 1)),
            layers.RandomTranslation(0.2, 0.2),
            layers.Flatten(),
            layers.Dense(1),
        ]
    )
    model.compile("sgd", "mse")
    clients = {"a": (np.ones((4, 8, 8, 1)), np.ones(4))}
    simulation = federated.Simulation(model, federated.FedAvg(), clients)
    assert simulation.run_round("a")["client_drift"] > 0
    assert simulation.lowering == "graph"
    with pytest.raises(InputError, match="use the lowering 'graph'"):
        federated.Simulation(model, federated.FedAvg(), clients, lowering="xla").run_round("a")


@pytest.mark.once
@pytest.mark.skipif(backend.name != "tensorflow", reason="only TensorFlow has the graph lowering")
def test_two_threads_can_run_a_graph_that_tensorflow_finds_large():
    def sum_of_large(scale):
        ramp = ops.arange(2**24, dtype="float32")
        terms = [ops.maximum(ramp, scale + offset) for offset in range(4)]
        return [(terms[0] + terms[1] + terms[2] + terms[3])[0]]

    one = np.ones((), "float32")
    run = backend.trace(sum_of_large, [one], "graph", ()).compile()
    with ThreadPoolExecutor(2) as pool:
        results = list(pool.map(lambda _: float(run(one)[0]), range(8)))
    assert results == [1 + 2 + 3 + 4] * 8
