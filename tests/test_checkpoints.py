"""`Simulation.fit` with a checkpoint, against a run that was never broken."""

import collections
import errno
import os
import signal
import zipfile

import keras
import numpy as np
import pytest

import federated
from helpers import assert_same, classifier, linear, population
from tfgda import InputError, files
from tfgda.checkpoints import archive
from tfgda.checkpoints.folder import CheckpointFolder, Records

pytestmark = pytest.mark.usefixtures("quick_lowering")


class Killed(BaseException):
    pass


def at_round(number, action):
    return keras.callbacks.LambdaCallback(
        on_epoch_end=lambda epoch, _: action() if epoch + 1 == number else None
    )


def kill():
    raise Killed


class Counting(keras.callbacks.Callback):
    def on_train_begin(self, logs=None):
        self.losses, self.count = collections.deque(maxlen=5), np.zeros(1)

    def on_epoch_end(self, epoch, logs=None):
        self.losses.append(logs["loss"])
        self.count += 1


def whole_run(folder, *extra, start=0):
    """With all that has state: algorithm, local layers, dropout, the rate and callbacks."""
    model = classifier(keras.layers.BatchNormalization(), keras.layers.Dropout(0.2))
    model.set_weights([weight + start for weight in model.get_weights()])
    clients = population(5, 9, 14, 3)
    simulation = federated.Simulation(
        model,
        federated.AdaBest(unequal="rescale"),
        clients,
        batch_size=4,
        learning_rate_decay=0.9,
        local_layers="BatchNormalization",
    )
    folder.mkdir(exist_ok=True)
    callbacks = [
        Counting(),
        keras.callbacks.ReduceLROnPlateau(patience=2, factor=0.5, min_delta=9),
        keras.callbacks.EarlyStopping(patience=5, min_delta=9, restore_best_weights=True),
        keras.callbacks.CSVLogger(folder / "log.csv"),
    ]
    options = {"checkpoint_dir": folder / "saved", "checkpoint_freq": 2, "verbose": 0}
    history = simulation.fit(
        9, 2, validation_data=clients, callbacks=[*callbacks, *extra], **options
    )
    del history.history["seconds"]
    states = [(simulation.client_state(id_), simulation.get_client_weights(id_)) for id_ in clients]
    counted = list(callbacks[0].losses), callbacks[0].count
    return history, [states, simulation.server_state, model.get_weights(), counted]


@pytest.mark.slow
def test_f12_a_killed_run_ends_as_an_unbroken_one(tmp_path):
    expected_history, expected = whole_run(tmp_path / "unbroken")
    assert expected_history.epoch == list(range(6))
    assert len(set(expected_history.history["learning_rate"])) == 3
    with pytest.raises(Killed):
        whole_run(tmp_path / "broken", at_round(3, kill))
    # A script that sets no seed starts from other weights. The second time, nothing is left to do.
    for _ in range(2):
        history, state = whole_run(tmp_path / "broken", start=0.1)
        assert (history.epoch, history.history) == (
            expected_history.epoch,
            expected_history.history,
        )
        assert_same(state, expected)
        assert len((tmp_path / "broken/log.csv").read_text().splitlines()) == 7


def small(clients=None, algorithm=None, model=None, **options):
    clients = clients or population(*[4] * 8)
    return federated.Simulation(
        model or linear(), algorithm or federated.FedDyn(), clients, **options
    )


def assert_as_unbroken(simulation):
    unbroken = small()
    unbroken.fit(simulation.rounds, 2, verbose=0)
    states = [[one.client_state(id_) for id_ in "abcdefgh"] for one in (simulation, unbroken)]
    assert_same([simulation.get_weights(), states[0]], [unbroken.get_weights(), states[1]])


@pytest.mark.once
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_first(tmp_path, number):
    before = signal.signal(number, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            send = at_round(3, lambda: os.kill(os.getpid(), number))
            small().fit(9, 2, callbacks=[send], checkpoint_dir=tmp_path, checkpoint_freq=100)
        assert signal.getsignal(number) is signal.default_int_handler
    finally:
        signal.signal(number, before)
    assert CheckpointFolder(tmp_path, "round").load().step == 3


@pytest.mark.once
def test_a_full_disk_and_a_truncated_file_leave_the_last_good_state(tmp_path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    options = {"checkpoint_dir": tmp_path, "checkpoint_freq": 1, "verbose": 0}
    fill = at_round(4, lambda: monkeypatch.setattr(os, "fsync", full))
    with pytest.raises(OSError, match=r"No space left.*round 4 was not written.*is of round 3"):
        small().fit(9, 2, callbacks=[fill], **options)
    monkeypatch.setattr(os, "fsync", lambda _: None)
    assert not list(tmp_path.glob(".partial*"))
    os.truncate(max(tmp_path.glob("records_*")), 100)
    simulation = small()
    with pytest.warns(UserWarning, match="is damaged.*the one before, of round 2"):
        assert len(simulation.fit(6, 2, **options).history["loss"]) == 6
    assert_as_unbroken(simulation)
    for path in tmp_path.glob("state_*"):
        os.truncate(path, path.stat().st_size // 2)
    with pytest.raises(InputError, match="Every checkpoint"):
        simulation.fit(7, 2, **options)


@pytest.mark.once
def test_one_simulation_goes_on_across_fits_folders_and_loose_rounds(tmp_path):
    simulation = small()
    for total, name in ((2, "a"), (4, "b"), (6, "a"), (1, None), (8, "a")):
        simulation.fit(total, 2, verbose=0, checkpoint_dir=name and tmp_path / name)
    resumed = small()
    resumed.fit(9, 2, verbose=0, checkpoint_dir=tmp_path / "a")
    assert_as_unbroken(resumed)


@pytest.mark.once
def test_another_run_is_refused_with_the_difference(tmp_path):
    first, regularized = small(), linear()
    regularized.layers[0].kernel_regularizer = keras.regularizers.L2()
    first.fit(2, 2, verbose=0, checkpoint_dir=tmp_path)
    before = {path: path.read_bytes() for path in tmp_path.glob("*.zip")}
    for simulation, rounds, message in [
        (small(algorithm=federated.FedDyn(mu=0.5)), 3, r"mu=0.02.* and is now FedDyn\(mu=0.5"),
        (small(seed=1, batch_size=2), 3, "seed was 0 and is now 1, batch_size was 32"),
        (small(population(*[4] * 8, seed=1)), 3, "the digest of their ids, order, values"),
        (
            small(model=linear(keras.optimizers.SGD(0.5))),
            3,
            "learning_rate was 0.05 and is now 0.5",
        ),
        (small(model=regularized), 3, "kernel_regularizer was \\[None"),
        (first, 1, "has 2 rounds already"),
    ]:
        with pytest.raises(InputError, match=message):
            simulation.fit(rounds, 2, checkpoint_dir=tmp_path)
    with files.claimed(tmp_path), pytest.raises(InputError, match="Another run is using"):
        first.fit(3, 2, checkpoint_dir=tmp_path)
    assert {path: path.read_bytes() for path in tmp_path.glob("*.zip")} == before


class WithoutConfig(keras.regularizers.Regularizer):
    def __call__(self, weight):
        return keras.ops.sum(weight**2)


@pytest.mark.once
def test_a_model_that_keras_could_not_save_resumes(tmp_path):
    for total in (1, 2):
        model = classifier(keras.layers.Dense(2, kernel_regularizer=WithoutConfig()))
        history = small(model=model).fit(total, verbose=0, checkpoint_dir=tmp_path)
    assert history.epoch == [0, 1]


@pytest.mark.once
def test_a_checkpoint_holds_only_the_clients_that_changed(tmp_path):
    simulation = small()
    simulation.run_round("abcdefgh")
    simulation.fit(2, 2, verbose=0, checkpoint_dir=tmp_path)
    counts = [len(zipfile.ZipFile(p).namelist()) for p in sorted(tmp_path.glob("records_*"))]
    assert counts == [8, 2]


@pytest.mark.once
def test_records_read_back_and_their_cost_and_room_follow_the_changes(tmp_path):
    rng, live, written = np.random.default_rng(0), {}, []
    folder = CheckpointFolder(tmp_path, "round")

    def read(key):
        written.append(key)
        return live[key]

    for step in range(100):
        changed = {int(key): rng.bytes(8) for key in rng.choice(50, 3, replace=False)}
        live |= changed
        folder.save(step, {}, Records(changed, len(live), live.keys, read))
        stored = sum(len(zipfile.ZipFile(path).namelist()) for path in tmp_path.glob("records_*"))
        assert stored <= 3 * len(live)
        if step % 7 == 0:
            folder = CheckpointFolder(tmp_path, "round")
            assert dict(folder.load().records) == live
    assert len(written) <= 2 * 3 * 100
    assert len(list(tmp_path.glob("state_*"))) == 2


@pytest.mark.once
def test_an_archive_holds_plain_data_and_refuses_pickles_and_newer_formats(tmp_path):
    path, half = tmp_path / "state_000001.zip", np.ones(2, "bfloat16")
    content = {(1, "a"): [None, {2.5}, np.float32(0.1), float("inf")], "half": half}
    archive.write(path, content)
    assert repr(archive.read(path)) == repr(content)
    with pytest.raises(TypeError):
        archive.write(path, [np.array([print])])
    with zipfile.ZipFile(path, "w") as file:
        file.writestr("content.json", '{"array": 0}')
        with file.open("0.npy", "w") as member:
            np.save(member, np.array([print]))
    with pytest.raises(InputError, match="allow_pickle"):
        CheckpointFolder(tmp_path, "round").load()
    archive.write(path, {"format_version": 3})
    with pytest.raises(InputError, match="newer tfgda"):
        CheckpointFolder(tmp_path, "round").load()
