"""State that spills, data that is loaded late, and runs that cannot fit."""

import collections
import shutil
import tempfile
import threading
import tracemalloc
from pathlib import Path

import keras
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import federated
from federated.fitting import capacity
from federated.runtime import backend
from federated.scheduling import sampling
from federated.state.store import StateStore
from helpers import COMPILED_LOWERINGS, assert_close, assert_same, classifier, linear, population
from tfgda import InputError, host

pytestmark = pytest.mark.usefixtures("quick_lowering")

CLIENTS = population(3, 17, 8, 0, 11, 6)
SIZES = {id_: len(x) for id_, (x, _) in CLIENTS.items()}


def simulate(clients=CLIENTS, **options):
    return federated.Simulation(classifier(), federated.AdaBest(), clients, batch_size=4, **options)


def outcome(simulation, rounds=6, **options):
    simulation.fit(rounds, 3, verbose=0, **options)
    return simulation.get_weights("cloud"), list(map(simulation.client_state, CLIENTS))


@pytest.mark.once
@given(
    st.lists(st.tuples(st.sets(st.integers(0, 7)), st.booleans()), max_size=12), st.integers(0, 60)
)
def test_the_store_is_a_dict_whatever_its_memory(rounds, memory):
    initial = np.zeros(2, "float32"), np.int8(0)
    store, expected = StateStore(initial, memory, Path(tempfile.gettempdir())), {}
    for number, (cohort, succeeds) in enumerate(rounds, 1):
        states = {id_: (np.full(2, id_, "float32"), np.int8(number)) for id_ in cohort}
        for id_, state in states.items():
            store.stage(id_, state)
        store.commit() if succeeds else store.discard()
        expected |= states if succeeds else {}
        assert set(store) == set(expected)
        assert_same([store[i] for i in range(8)], [expected.get(i, initial) for i in range(8)])
    # The file's gaps are used again: 8 states, and as many that wait for a commit.
    assert store.shelf.disk_bytes <= 16 * 9


@pytest.mark.filterwarnings("ignore:Left out")
@pytest.mark.parametrize("lowering", COMPILED_LOWERINGS)
def test_lazy_data_and_state_on_disk_change_nothing_and_resume(lowering, tmp_path):
    options = {"lowering": lowering, "class_weight": {0: 2.0}}
    expected = outcome(simulate(**options))
    options["state_budget"] = federated.StateBudget(memory_gb=0, dir=tmp_path)
    for rounds in (2, 6):
        lazy = simulate(federated.LazyClients(CLIENTS.get, SIZES), **options)
        result = outcome(lazy, rounds, checkpoint_dir=tmp_path / "saved")
    assert_close(result, expected, atol=1e-6)
    assert [path.name for path in tmp_path.iterdir()] == ["saved"]
    other = federated.LazyClients(CLIENTS.get, SIZES | {"g": 0})
    with pytest.raises(InputError, match="the number of clients was 6 and is now 7"):
        outcome(simulate(other, **options), checkpoint_dir=tmp_path / "saved")


@pytest.mark.filterwarnings("ignore:Left out")
@pytest.mark.parametrize("lowering", COMPILED_LOWERINGS)
def test_a_device_too_small_for_the_data_gives_the_same_result(lowering, monkeypatch):
    expected = outcome(simulate(lowering=lowering))
    monkeypatch.setattr(backend, "memory", lambda: 2000)
    cramped = simulate(lowering=lowering)
    assert cramped.chunk_size == 1
    assert_close(outcome(cramped), expected)


def test_only_drawn_clients_are_loaded_and_before_their_round():
    loaded, ready = collections.Counter(), collections.defaultdict(threading.Event)

    def load(id_):
        loaded[id_] += 1
        ready[id_].set()
        return CLIENTS["a"]

    ids = range(100_000)
    cohorts = [sampling.draw_cohort(ids, 3, 0, round_) for round_ in (1, 2)]
    waits = [ready[id_].wait for id_ in cohorts[1]]
    simulation = simulate(federated.LazyClients(load, [3] * len(ids)))
    loaded.clear()
    early = []
    look = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: early.extend(w(9) for w in waits))
    simulation.fit(2, 3, callbacks=[look], verbose=0)
    assert early == [True] * 6
    assert loaded == dict.fromkeys(cohorts[0] + cohorts[1], 1)


@pytest.mark.once
def test_memory_does_not_follow_the_cohort_when_state_spills():
    x, y = np.ones((1, 50_000), "int8"), np.ones(1)
    simulation = federated.Simulation(
        linear(keras.optimizers.SGD(0.0), inputs=50_000),
        federated.AdaBest(),
        dict.fromkeys(range(200), (x, y)),
        state_budget=federated.StateBudget(memory_gb=0.001),
    )
    simulation.fit(1, 1, verbose=0)
    tracemalloc.start()
    simulation.fit(2, verbose=0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 200 * 200_000 / 4


@pytest.mark.parametrize(
    ("late", "message"),
    [
        (CLIENTS["c"], "Client 19 was loaded with 8 examples, but its size was given as 3"),
        ((CLIENTS["a"][0][:, :2], CLIENTS["a"][1]), "The rows of client 19 have shapes"),
        ((CLIENTS["a"][0], np.full(3, 7)), "y of client 19 holds the label 7"),
        ((*CLIENTS["a"], np.ones(3)), "sample weights that they lack"),
    ],
)
@pytest.mark.once
def test_a_lazy_client_is_checked_when_it_is_loaded(late, message):
    clients = federated.LazyClients(lambda id_: late if id_ == 19 else CLIENTS["a"], [3] * 20)
    simulation = simulate(clients)
    with pytest.raises(InputError, match=message):
        simulation.run_round([19])
    assert simulation.rounds == 0


@pytest.mark.once
def test_the_estimate_of_clients_with_state_is_a_close_bound():
    ids, seen = range(20_000), set()
    for round_ in range(300):
        seen.update(sampling.draw_cohort(ids, 100, 0, round_))
    assert len(seen) <= capacity.clients_with_state(20_000, 0, 100, 300) <= 1.03 * len(seen)
    assert capacity.clients_with_state(10, 4, 10, 1) == 10


@pytest.mark.once
def test_a_run_that_cannot_fit_is_refused_before_it_starts(monkeypatch, tmp_path):
    def fit(budget=None, rounds=1000, **options):
        many = federated.LazyClients(lambda _: (np.ones((1, 10**4)), np.ones(1)), [1] * 10**4)
        simulation = federated.Simulation(
            linear(inputs=10**4), federated.AdaBest(), many, state_budget=budget
        )
        simulation.fit(rounds, 100, callbacks=[stop], verbose=0, **options)

    stop = keras.callbacks.LambdaCallback(on_train_begin=lambda _: 1 / 0)
    with pytest.raises(InputError, match=r"about 10,000 clients needs 0\.4 GB.*more memory_gb or"):
        fit(federated.StateBudget(memory_gb=0.1, disk_gb=0.2))
    monkeypatch.setattr(host, "memory", lambda: 10**9)
    usage = shutil.disk_usage(tmp_path)._replace(free=10**8)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    with pytest.raises(ZeroDivisionError):  # with no stated limit, memory makes up for the disk
        fit()
    with pytest.raises(InputError, match=r"the checkpoints up to 1\.2 GB"):
        fit(checkpoint_dir=tmp_path / "saved")
    monkeypatch.setattr(host, "memory", lambda: 2 * 10**8)
    with pytest.raises(InputError, match="Lower the budget's memory_gb"):
        fit(federated.StateBudget(memory_gb=1))
    monkeypatch.setattr(host, "memory", lambda: 10**5)
    with pytest.raises(InputError, match=r"the device has 0\.1 MB\. Lower batch_size"):
        fit()
    assert not any(tmp_path.iterdir())
