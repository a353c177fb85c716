"""The loop over rounds: logs, callbacks, joining, comparing and bad input."""

import csv

import keras
import numpy as np
import pytest
from keras import callbacks
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import federated
from helpers import ALGORITHMS, assert_close, assert_same, classifier, flat, population
from tfgda import InputError

VALIDATION = population(50, seed=1)["a"]

pytestmark = pytest.mark.usefixtures("quick_lowering")


def simulate(algorithm=None, clients=None, **options):
    algorithm, clients = algorithm or federated.AdaBest(), clients or population(6, 9, 12, 7)
    return federated.Simulation(classifier(), algorithm, clients, batch_size=4, **options)


def test_logs_of_a_round(capsys):
    clients = population(6, 10)
    simulation = federated.Simulation(classifier(), federated.FedAvg(), clients)
    start, drifts = simulation.get_weights(), []
    for id_ in clients:
        simulation.run_round(id_)
        drifts.append(np.linalg.norm(flat(simulation.get_weights()) - flat(start)))
        simulation.set_weights(start)
    model = simulation.model
    loss, accuracy = model.evaluate(
        *map(np.concatenate, zip(*clients.values(), strict=True)), verbose=0
    )
    history = simulation.fit(1, validation_data=VALIDATION)
    logs = {name: values[0] for name, values in history.history.items()}
    val_loss, val_accuracy = model.evaluate(*VALIDATION, verbose=0)
    assert logs.pop("seconds") > 0
    assert logs == pytest.approx(
        {
            **{
                "loss": loss,
                "accuracy": accuracy,
                "val_loss": val_loss,
                "val_accuracy": val_accuracy,
            },
            **{"cloud_norm": np.linalg.norm(flat(model.get_weights())), "h_norm": 0},
            **{"client_drift": np.mean(drifts), "client_learning_rate": 0.1},
            **{"clients": 2, "clients_left_out": 0, "bytes_down": 344, "bytes_up": 344},
        },
        rel=1e-4,
    )
    assert isinstance(history, callbacks.History)
    shown = capsys.readouterr().out
    assert "1/1" in shown
    assert f"val_loss: {val_loss:.4f}" in shown
    assert "bytes" not in shown


@pytest.mark.parametrize(
    ("name", "down", "up"),
    [
        ("fedprox", 1, 1),
        ("scaffold", 2, 2),
        ("scaffold_m", 2, 1),
        ("feddyn", 1, 1),
        ("adabest", 1, 1),
    ],
)
def test_traffic_in_model_sizes(name, down, up):
    process = simulate(ALGORITHMS[name](), population(4, 4)).process
    assert (process.bytes_down, process.bytes_up) == (down * 43 * 4, up * 43 * 4)


def test_f6_state_follows_the_id():
    simulation = simulate()
    for cohort in ("ab", "bc", "a"):
        before = {id_: flat(simulation.client_state(id_)) for id_ in "abcd"}
        simulation.run_round(cohort)
        for id_, old in before.items():
            assert np.array_equal(flat(simulation.client_state(id_)), old) == (id_ not in cohort)
    assert [float(simulation.client_state(id_).last_round) for id_ in "abcd"] == [3, 2, 2, 0]


def test_f16_two_fits_are_one():
    once, twice = simulate(learning_rate_decay=0.9), simulate(learning_rate_decay=0.9)
    whole = once.fit(4, 2, verbose=0)
    twice.fit(2, 2, verbose=0)
    second = twice.fit(2, 2, verbose=0)
    assert_same(twice.get_weights("cloud"), once.get_weights("cloud"))
    assert second.epoch == [2, 3]
    assert second.history["loss"] == whole.history["loss"][2:]


def test_f16_early_stopping_restores_the_best_round():
    simulation, seen = simulate(), []
    watch = callbacks.LambdaCallback(
        on_epoch_end=lambda *_: seen.append(simulation.model.get_weights())
    )
    stop = callbacks.EarlyStopping(patience=2, restore_best_weights=True)
    history = simulation.fit(50, 2, validation_data=VALIDATION, callbacks=[watch, stop], verbose=0)
    best = np.argmin(history.history["val_loss"])
    assert len(seen) == best + 3
    assert_same(simulation.model.get_weights(), seen[best])
    assert_same(simulation.get_weights(), seen[best])


def test_stock_callbacks(tmp_path):
    simulation = simulate(federated.FedAvg())
    history = simulation.fit(
        3,
        validation_data=population(5, 8, seed=2),
        callbacks=[
            callbacks.ModelCheckpoint(tmp_path / "{epoch}.keras"),
            callbacks.ModelCheckpoint(tmp_path / "best.keras", "val_accuracy", save_best_only=True),
            callbacks.CSVLogger(tmp_path / "log.csv"),
            callbacks.TensorBoard(tmp_path / "board"),
            callbacks.LearningRateScheduler(lambda round_: [0.1, 0.05, 0.0][round_]),
        ],
        verbose=0,
    ).history
    assert history["client_learning_rate"] == pytest.approx([0.1, 0.05, 0])
    assert history["client_drift"][2] == 0 < history["client_drift"][1]
    assert_same(
        keras.saving.load_model(tmp_path / "3.keras").get_weights(), simulation.get_weights()
    )
    assert (tmp_path / "best.keras").exists()
    with (tmp_path / "log.csv").open() as file:
        assert [float(row["val_loss"]) for row in csv.DictReader(file)] == history["val_loss"]
    board = EventAccumulator(str(tmp_path / "board" / "train")).Reload()
    assert {"epoch_loss", "epoch_h_norm"} <= {*board.Tags()["tensors"], *board.Tags()["scalars"]}


def test_a_client_that_joins_trains_as_if_it_had_been_there():
    everyone = population(2, 3, 12)
    early, late = simulate(clients=everyone), simulate(clients={k: everyone[k] for k in "ab"})
    early.run_round("ab")
    late.run_round("ab")
    late.add_clients({"c": everyone["c"]})
    for simulation in (early, late):
        simulation.fit(3, 2, verbose=0)
    assert late.client_state("c").last_round > 0
    assert_close(late.get_weights("cloud"), early.get_weights("cloud"))
    with pytest.raises(InputError, match="already is a client 'c'"):
        late.add_clients({"c": everyone["c"]})


@pytest.mark.parametrize("algorithm", [federated.FedDyn(), federated.Scaffold()], ids=repr)
def test_joining_is_refused_where_the_rules_count_the_clients(algorithm):
    simulation = simulate(algorithm)
    simulation.run_round("a")
    with pytest.raises(InputError, match="fixed number of clients"):
        simulation.add_clients({"z": VALIDATION})


def test_compare_gives_equal_terms_and_leaves_the_model_alone():
    model, clients = classifier(), population(8, 8, 8, 8)
    start = model.get_weights()
    halve = [callbacks.LearningRateScheduler(lambda _, rate: rate / 2)]
    algorithms = [federated.FedAvg(), federated.AdaBest(0, 0), federated.AdaBest(0.1, 0.9)]
    histories = federated.compare(
        model,
        algorithms,
        clients,
        rounds=3,
        clients_per_round=2,
        batch_size=4,
        callbacks=halve,
        verbose=0,
    )
    plain, same, other = histories.values()
    assert next(iter(histories)) == "FedAvg"
    assert_close(same.weights, plain.weights)
    assert other.history["loss"][0] == pytest.approx(plain.history["loss"][0])
    assert other.history["loss"][2] != pytest.approx(plain.history["loss"][2])
    assert_same(model.get_weights(), start)
    assert float(model.optimizer.learning_rate.numpy()) == pytest.approx(0.1)


X, Y = population(5)["a"]


@pytest.mark.parametrize(
    ("clients", "message"),
    [
        ([(X, Y)], "must be a dict"),
        ({"a": X}, r"must be \(x, y\)"),
        ({"a": (X, Y[:3])}, r"client 'a' have \[5, 3\] rows"),
        ({"a": (X, Y), "b": (X[:, :3], Y)}, "rows of client 'b' have shapes"),
        ({"a": (X[:, :3], Y)}, "model cannot train on rows of shapes"),
        ({"a": (X, np.eye(3)[Y])}, "model cannot train on rows of shapes"),
        ({"a": (np.where(X > 0, np.nan, X), Y)}, "x of client 'a' has NaN"),
        ({"a": (X, Y + 3)}, "3 outputs need whole numbers from 0 to 2"),
        ({"a": (X, Y.astype(str))}, "Encode them as numbers"),
        ({"a": (X[:0], Y[:0])}, "No client has any example"),
    ],
)
def test_bad_clients_get_one_line(clients, message):
    with pytest.raises(InputError, match=message) as caught:
        simulate(clients=clients)
    assert "\n" not in str(caught.value)


def test_bad_calls_change_nothing():
    simulation = simulate()
    for call, message in [
        (lambda: simulation.run_round("az"), "no client 'z'"),
        (lambda: simulation.run_round("aa"), "each once"),
        (lambda: simulation.fit(2, 5), "only 4 clients"),
        (lambda: simulation.fit(2, 0.5), "whole number"),
        (lambda: simulation.fit(2, validation_data=(X, Y + 3)), "y of validation_data"),
        (lambda: simulation.fit(2, test_data=(X[:, :2], Y)), "rows of test_data"),
        (lambda: simulation.get_weights("best"), "aggregate, cloud"),
        (lambda: simulation.get_weights("all_clients"), "keep_client_models"),
    ]:
        with pytest.raises(InputError, match=message):
            call()
    assert simulation.rounds == 0


def test_weights_changed_outside_are_not_dropped_in_silence():
    simulation = simulate()
    simulation.model.fit(*VALIDATION, verbose=0)
    with pytest.warns(UserWarning, match="simulation.set_weights"):
        simulation.run_round("a")


def test_compare_refuses_a_shared_file(tmp_path):
    shared = [callbacks.CSVLogger(tmp_path / "log.csv")]
    with pytest.raises(InputError, match="overwrite each other"):
        federated.compare(classifier(), [federated.FedAvg()], population(4), 1, callbacks=shared)


@pytest.mark.usefixtures("quick_lowering")
def test_a_csv_logger_has_the_columns_of_scores_that_come_later(tmp_path):
    clients, logger = population(5, 8), keras.callbacks.CSVLogger(tmp_path / "log.csv")
    options = {"test_data": clients["a"], "validation_freq": 2, "callbacks": [logger], "verbose": 0}
    history = federated.Simulation(classifier(), federated.FedAvg(), clients).fit(2, **options)
    with (tmp_path / "log.csv").open() as file:
        first, second = (row["test_loss"] for row in csv.DictReader(file))
    assert (first, [float(second)]) == ("NA", history.history["test_loss"])
