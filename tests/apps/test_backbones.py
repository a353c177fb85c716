"""`tfgda-federate --backbone`."""

import json

import keras
import numpy as np
import pytest

from programs import assert_one_line, assert_same_run, call, predictions, succeed, summary

pytestmark = [pytest.mark.once, pytest.mark.usefixtures("quick_lowering")]
FLAGS = "--data=d.npz", "--backbone=b.keras", "--clients=6", "--clients_per_round=3", "--alpha=0.03"


@pytest.fixture
def folder(tmp_path):
    rng, layers = np.random.default_rng(0), keras.layers
    y = np.arange(240) % 3
    x = (60 + 100 * np.eye(3)[y][:, None, None] + rng.integers(60, size=(240, 6, 6, 3))).astype(
        "u1"
    )
    np.savez(tmp_path / "d.npz", x_train=x[60:], y_train=y[60:], x_test=x[:60], y_test=y[:60])
    body = [layers.Rescaling(1 / 255), layers.Conv2D(8, 3), layers.GlobalAveragePooling2D()]
    keras.Sequential([keras.Input((6, 6, 3)), *body, layers.Dense(4)]).save(tmp_path / "b.keras")
    return tmp_path


def kernels(folder, run):
    models = (keras.saving.load_model(path) for path in (folder / "b.keras", run / "model.keras"))
    return [next(w.numpy() for w in model.weights if w.ndim == 4) for model in models]


@pytest.mark.slow
@pytest.mark.usefixtures("no_pictures")
def test_a_frozen_backbone_sends_only_a_head_and_saves_a_whole_model(folder):
    run = succeed("federate", folder, *FLAGS, "--rounds=6", "--algorithm=fedavg")
    assert summary(run)["bytes_up"] == 6 * 3 * 4 * (8 * 3 + 3)
    np.testing.assert_array_equal(*kernels(folder, run))
    data, model = np.load(folder / "d.npz"), keras.saving.load_model(run / "model.keras")
    trained = data["x_train"][np.load(run / "split.npz")["train_rows"]]
    features = np.asarray(model.backbone(trained.astype("float32")))
    np.testing.assert_allclose(model.normalization.mean.numpy(), features.mean(0), atol=1e-5)
    predicted = [int(row["class"]) for row in predictions(folder, "--run=out", "--data=d.npz")]
    assert np.mean(predicted == data["y_test"]) == pytest.approx(summary(run)["test_accuracy"])
    assert summary(run)["test_accuracy"] > 0.9

    succeed("federate", folder, *FLAGS, "--rounds=2", "--algorithm=fedavg", output="again")
    assert_same_run(succeed("federate", folder, "--flagfile=out/flags.txt", output="again"), run)


@pytest.mark.slow
def test_a_site_alone_starts_from_no_other_sites_labels(folder):
    flags = "--rounds=1", "--learning_rate=1e-12", "--baselines", "--partition=shards"
    run = succeed("federate", folder, *FLAGS[:4], *flags, "--shards_per_client=1")
    alone = json.loads(next(run.glob("comparisons/alone/**/summary.json")).read_text())
    assert alone["test_loss"] == pytest.approx(np.log(3), 1e-4)
    assert summary(run)["test_loss"] < 0.5


@pytest.mark.slow
@pytest.mark.usefixtures("no_pictures")
def test_fast_trains_the_backbone_too(folder):
    run = succeed("federate", folder, *FLAGS, "--rounds=2", "--method=fast", "--augmentation")
    assert np.not_equal(*kernels(folder, run)).any()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--method=fast"], "without --backbone"),
        ([*FLAGS, "--model=cnn"], "with --backbone"),
        ([*FLAGS, "--augmentation"], "computed once"),
        ([*FLAGS, "--method=entame(normalize=local)"], "normalize one of those or batch"),
    ],
)
def test_bad_flags_are_refused(folder, flags, message):
    assert_one_line(call("federate", folder, *flags), message)
