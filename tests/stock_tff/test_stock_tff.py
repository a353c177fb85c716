"""Our processes on TensorFlow Federated 0.87's own runtime, and its builders and files on ours."""

import lzma
import subprocess
from pathlib import Path

import keras
import numpy as np
import pytest

import federated
import tff_environment
from federated import trees
from helpers import ALGORITHMS, RECENT, assert_close, assert_same, classifier, flat, population
from tfgda import InputError

CLIENTS = population(5, 8, 7, 6)


def with_everything():
    """A frozen layer, statistics, a local head, Adam on a schedule, and a loss that cannot pad."""
    layers = keras.layers
    middle = (
        layers.Dense(4, trainable=False),
        layers.Normalization(mean=1.0, variance=2.0, axis=None),
    )
    middle += (
        layers.Reshape((2, 2, 1)),
        layers.Conv2D(2, 1, activity_regularizer="l2", use_bias=False),
    )
    middle += layers.Flatten(), layers.BatchNormalization()
    adam = keras.optimizers.Adam(keras.optimizers.schedules.CosineDecay(0.01, 20), epsilon=1e-3)
    return classifier(*middle, optimizer=adam)


def simulations():
    options = {"local_epochs": 2, "batch_size": 4, "learning_rate_decay": 0.9, "lowering": "graph"}
    for name, kind in ALGORITHMS.items():
        sgd = keras.optimizers.SGD(0.1, weight_decay=1e-3, global_clipnorm=1)
        algorithm = kind(unequal="rescale" if name in ("adabest", "scaffold") else "weight")
        yield name, federated.Simulation(classifier(optimizer=sgd), algorithm, CLIENTS, **options)
    for name, kind in (RECENT | {"adastride": federated.AdaStride}).items():
        yield name, federated.Simulation(classifier(), kind(), CLIENTS, **options)
    parts = {
        "aggregator": federated.aggregators.Median(),
        "compression": federated.compression.Quantize(8),
        "local_steps": 3,
        "local_epochs": 1,
    }
    yield (
        "parts",
        federated.Simulation(classifier(), federated.FedYogi(), CLIENTS, **options | parts),
    )
    model = with_everything()
    yield (
        "layers",
        federated.Simulation(
            model, federated.FedDyn(), CLIENTS, local_layers=model.layers[-1], **options
        ),
    )


def check_exports(folder, ours):
    for name, (simulation, losses) in ours.items():
        theirs = dict(np.load(folder / f"{name}.npz"))
        states = [trees.leaves(simulation.client_state(id_)) or [0] for id_ in CLIENTS]
        assert_close(theirs.pop("state_norms"), [np.linalg.norm(flat(own)) for own in states])
        assert_close(theirs.pop("losses"), losses)
        assert_close(
            list(theirs.values()),
            [simulation.get_client_weights("b"), simulation.get_weights("cloud")],
        )


def check_builders(folder):
    # TFF 0.87 adds μ(θ − w) to the gradient, where the paper and our trajectories have μ(w − θ).
    repelled = federated.FedProx()
    repelled.mu = -0.5
    for name, algorithm in (("fedavg", federated.FedAvg()), ("fedprox", repelled)):
        model = classifier()
        federated.Simulation(model, algorithm, CLIENTS, local_epochs=3, lowering="graph").fit(4)
        assert_close(model.get_weights(), list(np.load(folder / f"builder_{name}.npz").values()))


def check_sqlite(folder):
    packed = folder / "data.sqlite.lzma"
    packed.write_bytes(lzma.compress((folder / "data.sqlite").read_bytes(), lzma.FORMAT_ALONE))
    splits = federated.data.read_sqlite(packed)
    ids = {"all_train": ["a", "b"], "all_test": ["c"], "digits_train": ["d"]}
    assert {name: list(clients) for name, clients in splits.items()} == ids
    for id_, own in (pair for clients in splits.values() for pair in clients.items()):
        x, y = CLIENTS[id_]
        assert own.pop("note").tolist() == [f"é{label}".encode() for label in y]
        assert_same(own, {"pixels": np.tile(x, 196), "label": y, "v": x})
    with pytest.raises(InputError, match="Give subset: all or digits"):
        federated.data.load(folder / "data.sqlite")
    data = federated.data.load(folder / "data.sqlite", subset="all", validation_share=0)
    assert (data.train["b"][0].shape, list(data.test)) == ((8, 28, 28), ["c"])


@pytest.mark.once
@pytest.mark.slow
def test_exports_builders_and_sqlite_agree_with_stock_tff(tmp_path):
    """One test, because TFF takes long to start."""
    if keras.config.backend() != "tensorflow":
        pytest.skip("an export holds TensorFlow graphs")
    python, ours = tff_environment.python(), {}
    for name, simulation in simulations():
        simulation.set_weights([0.9 * weight for weight in simulation.get_weights()])
        simulation.export(tmp_path / name)
        ours[name] = simulation, simulation.fit(4, 2, verbose=0).history["loss"]
    with pytest.raises(InputError, match="not empty"):
        simulation.export(tmp_path / name)
    arrays = {n + id_: a for id_, own in CLIENTS.items() for n, a in zip("xy", own, strict=True)}
    np.savez(tmp_path / "clients.npz", **arrays)
    np.savez(tmp_path / "start.npz", *classifier().get_weights())
    script = Path(__file__).with_name("on_tff.py")
    subprocess.run([python, script], cwd=tmp_path, check=True, timeout=600)
    check_exports(tmp_path, ours)
    check_builders(tmp_path)
    check_sqlite(tmp_path)
