"""F9: bad clients, diverged runs and interruptions poison nothing."""

import keras
import numpy as np
import pytest

import federated
from federated.state.store import StateStore
from helpers import (
    ALGORITHMS,
    COMPILED_LOWERINGS,
    assert_close,
    assert_same,
    classifier,
    flat,
    linear,
    overflowing,
    population,
)

EMPTY = np.zeros((0, 4)), np.zeros(0)


def everything(simulation, ids):
    weights = [simulation.get_weights(which) for which in ("cloud", "aggregate")]
    return flat([weights, simulation.server_state, [simulation.client_state(id_) for id_ in ids]])


@pytest.mark.parametrize(
    ("name", "lowering"),
    [
        *[("adabest", lowering) for lowering in COMPILED_LOWERINGS],
        *[pytest.param(name, "xla", marks=pytest.mark.slow) for name in ("scaffold", "feddyn")],
    ],
)
def test_bad_and_empty_clients_count_as_not_drawn(name, lowering):
    clients = {**population(5, 8), "bad": overflowing(), "empty": EMPTY}
    mixed, clean = (
        federated.Simulation(linear(), ALGORITHMS[name](), clients, lowering=lowering) for _ in "12"
    )
    for _ in range(2):
        with pytest.warns(RuntimeWarning, match=r"Left out.*\['bad', 'empty'\]"):
            logs = mixed.run_round(["bad", "a", "empty", "b"])
        assert (logs["clients"], logs["clients_left_out"]) == (2, 2)
        assert logs["loss"] == pytest.approx(clean.run_round("ab")["loss"])
    assert_close(everything(mixed, clients), everything(clean, clients), 1e-6)

    before = everything(mixed, clients)
    with pytest.warns(RuntimeWarning, match="Left out"):
        logs = mixed.run_round(["bad", "empty"])
    assert logs["clients"] == 0
    assert np.isnan(logs["loss"])
    assert_same(everything(mixed, clients), before)


@pytest.mark.filterwarnings("ignore:Left out")
@pytest.mark.usefixtures("quick_lowering")
def test_a_diverged_run_stops_and_keeps_its_last_good_checkpoint(tmp_path):
    model = linear(keras.optimizers.SGD(50.0))
    simulation = federated.Simulation(model, federated.FedDyn(), population(5, 8))
    checkpoint = keras.callbacks.ModelCheckpoint(tmp_path / "last.keras")
    with pytest.warns(RuntimeWarning, match="diverged"):
        history = simulation.fit(100, callbacks=[checkpoint], verbose=0)
    assert simulation.diverged
    assert len(history.epoch) < 30
    saved = flat(keras.saving.load_model(tmp_path / "last.keras").get_weights())
    assert np.isfinite(saved).all()
    assert_same(saved, model.get_weights())


@pytest.mark.usefixtures("quick_lowering")
def test_a_server_step_that_is_not_finite_is_undone():
    class Exploding(federated.AdaBest):
        def update_server(self, server, cohort):
            return cohort.aggregate / 0.0, server.state

    simulation = federated.Simulation(linear(), Exploding(), population(5, 8))
    before = everything(simulation, "ab")
    with pytest.warns(RuntimeWarning, match="diverged"):
        simulation.fit(10, verbose=0)
    assert_same(everything(simulation, "ab"), before)


@pytest.mark.usefixtures("quick_lowering")
def test_an_interrupted_round_changes_nothing(monkeypatch):
    broken, whole = (
        federated.Simulation(linear(), federated.AdaBest(), population(5, 8)) for _ in "12"
    )
    stage = StateStore.stage

    def interrupt(*args):
        stage(*args)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(StateStore, "stage", interrupt)
        broken.fit(2, verbose=0)
    for simulation in (broken, whole):
        simulation.fit(2, verbose=0)
    assert_same(everything(broken, "ab"), everything(whole, "ab"))


@pytest.mark.filterwarnings("ignore:Left out")
@pytest.mark.usefixtures("quick_lowering")
def test_a_run_of_bad_draws_is_no_divergence():
    clients = {**population(5, 8), **{index: overflowing() for index in range(3)}}
    simulation = federated.Simulation(linear(), federated.FedAvg(), clients)
    reported = simulation.fit(40, 1, verbose=0).history["clients"]
    assert "000" in "".join(str(int(count)) for count in reported)
    assert len(reported) == 40


@pytest.mark.filterwarnings("ignore:Left out")
@pytest.mark.parametrize("lowering", COMPILED_LOWERINGS[-1:])
@pytest.mark.parametrize("rounds", [4, 100], ids=["huge at the end", "not finite"])
def test_a_diverged_run_goes_back_to_its_best_weights_and_can_go_on(rounds, lowering):
    model, clients = linear(), population(5, 8)
    simulation = federated.Simulation(model, federated.FedDyn(), clients, lowering=lowering)
    before = [(model.get_weights(), simulation.fit(1, verbose=0).history["loss"]) for _ in range(5)]
    sound = min(before, key=lambda pair: pair[1])[0]
    model.optimizer.learning_rate = 50.0
    with pytest.warns(RuntimeWarning, match="diverged"):
        simulation.fit(rounds, verbose=0)
    assert simulation.diverged
    assert_same([model.get_weights(), simulation.get_weights("cloud")], [sound, sound])
    model.optimizer.learning_rate = 0.05
    assert simulation.fit(3, verbose=0).history["loss"][-1] < 5
    assert not simulation.diverged


@pytest.mark.usefixtures("quick_lowering")
def test_weights_that_grow_as_the_loss_falls_are_no_divergence():
    clients = {id_: (x, 1e4 * x[:, 0]) for id_, (x, _) in population(5, 8).items()}
    simulation = federated.Simulation(linear(), federated.FedAvg(), clients)
    assert simulation.fit(30, verbose=0).history["cloud_norm"][-1] > 1e3
    assert not simulation.diverged


@pytest.mark.usefixtures("quick_lowering")
def test_a_run_that_blows_up_in_its_first_round_or_over_many_fits_goes_back():
    at_once, slowly = (
        classifier(optimizer=keras.optimizers.SGD(1e6)),
        linear(keras.optimizers.SGD(1.0)),
    )
    for model, rounds in ((at_once, 5), (slowly, 1)):
        simulation = federated.Simulation(
            model, federated.FedAvg(), population(5, 8), local_epochs=2
        )
        with pytest.warns(RuntimeWarning, match="diverged"):
            while not simulation.diverged and simulation.rounds < 20:
                simulation.fit(rounds, verbose=0)
        assert abs(flat(model.get_weights())).max() < 10
