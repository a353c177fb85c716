"""`tfgda-federate`, and `tfgda-predict` on its runs."""

import functools

import keras
import numpy as np
import pytest
from sklearn.datasets import load_digits

import programs
import tfgda
from programs import assert_one_line, metrics, predictions, summary

pytestmark = [pytest.mark.once, pytest.mark.usefixtures("quick_lowering")]
SMALL = ("--clients=6", "--clients_per_round=3", "--rounds=4", "--local_epochs=1")
federate = functools.partial(programs.call, "federate")
succeed = functools.partial(programs.succeed, "federate")


@pytest.mark.slow
def test_a_run_folder_predicts_and_repeats(tmp_path):
    run = succeed(tmp_path, "--rounds=20", "--monitor=val_loss", "--validation_freq=3")
    files = {"flags.txt", "metrics.csv", "summary.json", "model.keras", "split.npz", "checkpoint"}
    assert {path.name for path in run.iterdir()} > {*files, "curves.png", "partition.png"}

    split, (x, y) = np.load(run / "split.npz"), load_digits(return_X_y=True)
    rows = [split[f"{name}_rows"] for name in ("train", "validation", "test")]
    assert sorted(np.concatenate(rows)) == list(range(1797))
    predicted = (
        keras.saving.load_model(run / "model.keras").predict(x[rows[2]], verbose=0).argmax(1)
    )
    assert summary(run)["test_accuracy"] == pytest.approx((predicted == y[rows[2]]).mean())
    assert summary(run)["test_accuracy"] > 0.85
    np.save(tmp_path / "new.npy", x[rows[2]].reshape(-1, 8, 8))
    table = predictions(tmp_path, "--run=out", "--data=new.npy")
    assert [int(row["class"]) for row in table] == predicted.tolist()
    best = min((row for row in metrics(run) if row["val_loss"]), key=lambda r: float(r["val_loss"]))
    assert summary(run)["scored_round"] == int(best["round"])

    assert metrics(succeed(tmp_path, "--flagfile=out/flags.txt", output="again")) == metrics(run)


@pytest.mark.slow
def test_comparing_with_ones_own_algorithm_over_seeds_on_jax_alone(tmp_path):
    (tmp_path / "mine.py").write_text(
        "import federated\n"
        "class Same(federated.Algorithm):\n"
        "    def __init__(self, label):\n"
        "        assert label == 'x'\n"
    )
    algorithms = "--algorithm=FedAvg", "--algorithm=mine:Same(label=x)"
    run = succeed(
        tmp_path,
        *SMALL,
        *algorithms,
        "--seeds=2",
        "--lowering=vmap",
        "--partition=shards",
        backend="jax",
    )
    runs = summary(run)["runs"]
    assert (runs[0]["backend"], runs[0]["lowering"]) == ("jax", "vmap")
    first, second, own_first, own_second = (metrics(run / entry["folder"]) for entry in runs)
    assert first == own_first != second == own_second
    assert len(metrics(run)) == 16
    mean = np.mean([entry["test_accuracy"] for entry in runs[:2]])
    assert summary(run)["algorithms"]["FedAvg"]["test_accuracy"] == pytest.approx(mean)


@pytest.mark.slow
def test_the_cnn_on_augmented_images_with_text_labels(tmp_path):
    rng = np.random.default_rng(0)
    y = np.array(["dark", "$light$"] * 60)
    x = (
        rng.integers(100, size=(120, 16, 16, 3)) + 150 * (y != "dark")[:, None, None, None]
    ).astype("uint8")
    np.savez(tmp_path / "train.npz", x=x[:100], y=y[:100])
    np.savez(tmp_path / "test.npz", x=x[100:], y=y[100:])
    flags = (
        "--data=train.npz",
        "--test_data=test.npz",
        "--model=cnn",
        "--augmentation",
        "--partition=iid",
    )
    run = succeed(tmp_path, *flags, "--clients=3", "--rounds=4")
    names = np.array(tfgda.class_names(run / "model.keras"))
    scores = keras.saving.load_model(run / "model.keras").predict(x[100:], verbose=0)
    assert names[scores.argmax(1)].tolist() == y[100:].tolist()


@pytest.mark.slow
def test_a_users_model_keeps_its_optimizer_and_loss(tmp_path):
    model = keras.Sequential([keras.Input((64,)), keras.layers.Dense(10, "softmax")])
    model.compile(keras.optimizers.Adam(0.003), "categorical_crossentropy")
    model.save(tmp_path / "own.keras")
    run = succeed(tmp_path, *SMALL, "--model=own.keras")
    assert float(metrics(run)[0]["client_learning_rate"]) == pytest.approx(0.003)
    saved = keras.saving.load_model(run / "model.keras")
    assert (type(saved.optimizer), saved.loss) == (
        keras.optimizers.Adam,
        "categorical_crossentropy",
    )
    # Its outputs are probabilities already.
    first = predictions(tmp_path, "--run=out", "--data=digits")[0]
    assert float(first["probability"]) == pytest.approx(np.max(saved(load_digits().data[:1])), 1e-5)


@pytest.mark.slow
def test_a_diverged_run_says_so_and_keeps_its_results(tmp_path):
    result = federate(tmp_path, "--learning_rate=1e9", "--global_clipnorm=0", "--output_dir=out")
    assert_one_line(result, "diverged")
    assert summary(tmp_path / "out")["diverged"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--data=nan.npz"], "has NaN or infinity in row 0"),
        (["--model=three.keras"], "labels do not fit"),
        (["--model=cnn"], "The CNN needs images"),
        (["--clients=5000"], "cannot share 1438 training examples"),
        (["--algorithm=fedavg", "--algorithm=adabest(beta=1.5)"], "beta must be a number"),
        (["--algorithm=adabest(gamma=1)"], "Its settings are: mu, beta, unequal"),
        (["--monitor=val_acc"], "Use val_loss or val_accuracy"),
    ],
)
def test_bad_input_gets_one_line_and_leaves_no_folder(tmp_path, flags, message):
    np.savez(tmp_path / "nan.npz", x=np.full((9, 2), np.nan), y=np.arange(9) % 2)
    keras.Sequential([keras.Input((64,)), keras.layers.Dense(3)]).save(tmp_path / "three.keras")
    assert_one_line(federate(tmp_path, *flags, "--output_dir=out"), message)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--roundz=3"], "Did you mean: rounds"),
        (["--data=nowhere.npz"], "does not exist"),
        (["--algorithm=adabst"], "Use adastride, fedavg, fedprox"),
        (["--algorithm=adabest(0.1)"], "name(key=value,...)"),
        (["--partition=iid", "--alpha=0.1"], "has no effect"),
        (["--clients=5", "--clients_per_round=6"], "Draw fewer"),
        (["--rounds=0"], "must be above 0"),
        (["--monitor=test_accuracy"], "must be a validation metric"),
        (["--helpshort"], "--clients_per_round"),
    ],
)
def test_flags_are_answered_before_keras_loads(tmp_path, flags, message):
    result = programs.start("federate", tmp_path, *flags, backend="one that Keras would refuse")
    assert message in result.stdout + result.stderr
    assert "Traceback" not in result.stderr
    assert not list(tmp_path.iterdir())
