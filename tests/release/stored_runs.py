"""The runs behind `stored/`. As a program it writes the installed version's folder there.

Each run is stored half done. `expected.npz` has the weights of a separate, unbroken run.
"""

import shutil
import tempfile
from importlib import metadata
from pathlib import Path

import keras
import numpy as np

import federated
import tfgda
from helpers import classifier, flat, population
from programs import succeed

STORED = Path(__file__).with_name("stored")
HALF, WHOLE = 3, 6
_TABLE = "--data=users.csv", "--client_column=user", "--label_column=plan", "--nobaselines"
COMMANDS = {
    "federate": (*_TABLE, "--model=table.keras", "--local_epochs=1", "--rounds={}"),
    "finetune": (
        *("--data=images.npz", "--backbone=backbone.keras", "--method=entame"),
        *("--learning_rate=0.01", "--batch_size=8", "--noaugmentation", "--steps={}"),
    ),
}


def flags(program, length):
    return [flag.format(length) for flag in COMMANDS[program]]


def fit_federation(folder, rounds, model):
    """It has the state of clients, a server optimizer, a compressor, a clock and a callback."""
    simulation = federated.Simulation(
        model,
        federated.Scaffold(),
        population(9, 12, 7, 10),
        batch_size=4,
        server_optimizer=keras.optimizers.SGD(1.0, momentum=0.5),
        compression=federated.compression.TopK(0.5),
        conditions=federated.Conditions(speed_sigma=1),
    )
    halving = keras.callbacks.ReduceLROnPlateau("loss", 0.5, patience=2, min_delta=10)
    history = simulation.fit(rounds, 3, callbacks=[halving], checkpoint_dir=folder, verbose=0)
    return flat(model.get_weights()), history.history["simulated_seconds"]


def fit_with_defaults(folder, rounds, model, private):
    """Its parts leave unset what later releases choose otherwise."""
    algorithm, privacy = federated.AdaBest(), None
    if private:
        algorithm = federated.FedAvg()
        privacy = federated.Privacy(noise_multiplier=1, quantile=0.5, key=bytes(16))
    clients = population(9, 12, 7, 10)
    # Each of TensorFlow's lowerings draws other noise.
    options = {"batch_size": 4, "privacy": privacy, "lowering": "xla"}
    simulation = federated.Simulation(model, algorithm, clients, **options)
    simulation.fit(rounds, 3, checkpoint_dir=folder, verbose=0)
    return flat(model.get_weights())


def sweep(folder, rates, output):
    """The weights of each of its points."""
    own = "federate", *flags("federate", HALF), f"--vary=learning_rate={rates}"
    run = succeed("sweep", folder, *own, output=output)
    return np.array([weights_of(path.parent) for path in sorted(run.glob("*/model.keras"))])


def _write_with_defaults(folder, scratch):
    expected = {}
    for name, private in (("adabest", False), ("private", True)):
        fit_with_defaults(folder / name, HALF, classifier(), private)
        expected[name] = fit_with_defaults(scratch / name, WHOLE, classifier(), private)
    sweep(folder, "0.1", "sweep")
    for path in (folder / "sweep").rglob("*flags*"):
        path.write_text(path.read_text().replace(f"{folder}/", ""))
    expected["sweep"] = sweep(folder, "0.1,0.3", scratch / "sweep")
    np.savez(folder / "expected_with_defaults.npz", **expected)


def images(folder):
    with np.load(folder / "images.npz") as data:
        return data["x"], data["y"]


def train(model, folder, steps):
    for _ in range(steps):
        model.train_on_batch(*images(folder))
    return flat(model.get_weights())


def weights_of(run):
    return flat(keras.saving.load_model(run / "model.keras").get_weights())


def _write_inputs(folder):
    rng, layers = np.random.default_rng(0), keras.layers
    rows = [
        f"{user},{age},{city},{'abc'[age // 30]}"
        for user in ("007", "ann", "bo")
        for age, city in zip(rng.integers(90, size=20), rng.choice([*"xyz"], 20), strict=True)
    ]
    (folder / "users.csv").write_text("\n".join(["user,age,city,plan", *rows, ""]))
    classifier().save(folder / "table.keras")
    y = np.arange(36) % 3
    x = rng.integers(128, size=(36, 4, 4, 3)) + 127 * np.eye(3, dtype=int)[y, None, None]
    np.savez_compressed(folder / "images.npz", x=x.astype("uint8"), y=y)
    features = layers.Rescaling(1 / 128, -1), layers.Conv2D(4, 3, activation="tanh")
    top = layers.GlobalAveragePooling2D(), layers.Dense(2)
    keras.Sequential([keras.Input((4, 4, 3)), *features, *top]).save(folder / "backbone.keras")


def _write(folder, scratch):
    folder.mkdir(parents=True)
    _write_inputs(folder)
    expected = {}
    for program in COMMANDS:
        run = succeed(program, folder, *flags(program, HALF), output=program)
        (run / "flags.txt").write_text((run / "flags.txt").read_text().replace(f"{folder}/", ""))
        unbroken = succeed(program, folder, *flags(program, WHOLE), output=scratch / program)
        expected[program] = weights_of(unbroken)
    fit_federation(folder / "checkpoint", HALF, classifier())
    expected["checkpoint"], expected["clock"] = fit_federation(scratch / "one", WHOLE, classifier())
    model = tfgda.adapt(keras.saving.load_model(folder / "backbone.keras"), 3, method="entame")
    head = keras.optimizers.Adam(tfgda.schedules.REX(0.1, WHOLE))
    model.compile(tfgda.optimizers.FAST(model, head, tfgda.optimizers.RAdam(0.01)))
    train(model, folder, HALF)
    model.save(folder / "adapted.keras")
    np.savez(folder / "expected.npz", adapted=train(model, folder, WHOLE - HALF), **expected)
    _write_with_defaults(folder, scratch)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        made = Path(temporary).resolve() / "stored"
        _write(made, Path(temporary))
        unneeded = shutil.ignore_patterns("*.png", ".lock", "tensorboard")
        shutil.copytree(made, STORED / metadata.version("tfgda"), ignore=unneeded)
