"""`tfgda-finetune`, and `tfgda-predict` on its runs."""

import shutil
import sys

import keras
import numpy as np
import pytest
from PIL import Image

import tfgda
from programs import (
    assert_one_line,
    assert_same_run,
    call,
    ctrl_c,
    metrics,
    predictions,
    start,
    stopping,
    succeed,
    summary,
)
from tfgda.finetuning.progress import Progress

COLOURS = {"=red": (220, 30, 30), "blue": (30, 30, 220), "grey": (128, 128, 128)}
pytestmark = [
    pytest.mark.once,
    pytest.mark.filterwarnings("ignore:Left out as no image"),
    pytest.mark.usefixtures("no_grappler"),
]
PHOTOS = "--data=photos", "--backbone=small.keras"


@pytest.fixture
def folder(tmp_path):
    """With a small backbone, and 12 images of each class in several sizes and formats."""
    rng = np.random.default_rng(0)
    for name, colour in COLOURS.items():
        (tmp_path / "photos" / name).mkdir(parents=True)
        for index in range(12):
            pixels = (colour + rng.integers(-20, 20, (10 + index, 14, 3))).astype("uint8")
            image = Image.fromarray(pixels).convert("L" if name == "grey" else "RGB")
            image.save(tmp_path / "photos" / name / f"{index}.{'JPG' if index % 2 else 'png'}")
    (tmp_path / "photos" / "class_to_idx.json").write_text("{}")
    layers = keras.layers
    keras.Sequential(
        [
            keras.Input((8, 8, 3)),
            layers.Rescaling(1 / 128, -1),
            layers.Conv2D(8, 3, activation="relu"),
            layers.BatchNormalization(),
            layers.GlobalAveragePooling2D(),
            layers.Dense(4),
        ]
    ).save(tmp_path / "small.keras")
    return tmp_path


@pytest.mark.slow
def test_photos_give_a_model_that_predicts_and_a_run_that_repeats_when_streamed(
    folder, monkeypatch
):
    run = succeed("finetune", folder, *PHOTOS, "--epochs=8", "--batch_size=8", "--monitor=val_loss")
    split = np.load(run / "split.npz")
    rows = [split[f"{name}_rows"] for name in ("train", "validation", "test")]
    assert sorted(np.concatenate(rows)) == list(range(36))
    assert summary(run)["steps"] == len(rows[0])
    assert summary(run)["test_accuracy"] == 1
    best = min((row for row in metrics(run) if row["val_loss"]), key=lambda r: float(r["val_loss"]))
    assert summary(run)["scored_step"] == int(best["step"])
    assert {"curves.png", "confusion.png"} < {path.name for path in run.iterdir()}

    table = predictions(folder, "--run=out", "--data=photos")
    assert len(table) == 36
    assert all(row["input"].startswith(row["class"] + "/") for row in table)
    assert table[0]["class"] == "'=red"
    assert sum(float(table[0][f"probability_{name}"]) for name in COLOURS) == pytest.approx(1, 1e-5)
    raw = np.full((1, 50, 30, 3), COLOURS["blue"], "uint8")
    assert keras.saving.load_model(run / "model.keras").predict(raw, verbose=0).argmax() == 1

    monkeypatch.setattr("tfgda.finetuning.task._MOST_BYTES_KEPT", 0)
    again = succeed("finetune", folder, "--flagfile=out/flags.txt", output="again")
    assert metrics(again) == metrics(run)

    (folder / "photos/blue/3.JPG").write_text("damaged")
    flags = "--run=out", "--data=photos", "--output=table.csv"
    assert_one_line(call("predict", folder, *flags), "blue/3.JPG (not an image)")
    assert not (folder / "table.csv").exists()
    assert_one_line(call("finetune", folder, "--flagfile=out/flags.txt"), "blue/3.JPG")
    assert_one_line(call("predict", folder, "--run=out", "--data=digits"), "trained on (8, 8, 3)")


@pytest.mark.slow
def test_the_demonstration_compares_methods_over_seeds_on_jax_alone(tmp_path):
    flags = "--method=entame", "--method=frozen", "--seeds=2", "--steps=3"
    run = succeed("finetune", tmp_path, *flags, backend="jax")
    runs, entame = summary(run)["runs"], summary(run)["methods"]["entame"]
    first, second = (entry["test_accuracy"] for entry in runs[:2])
    assert min(first, second) > 0.5
    assert entame["test_accuracy_margin"] == pytest.approx(12.706 * abs(first - second) / 2, 1e-3)
    assert [entry["distance"] > 0 for entry in runs] == [True, True, False, False]
    assert float(metrics(run)[0]["source_accuracy"]) > 0.95
    assert "--learning_rate" not in (run / "frozen/seed_0/flags.txt").read_text()

    best = max(runs, key=lambda entry: entry["val_accuracy"])["folder"]
    tables = [predictions(tmp_path, f"--run={name}", "--data=digits") for name in (run, run / best)]
    assert tables[0] == tables[1]


@pytest.mark.slow
def test_grey_arrays_meet_a_colour_backbone_after_a_warm_up(folder):
    y = np.arange(40) % 2
    np.savez(
        folder / "grey.npz",
        x=np.full((40, 12, 12), 200, "uint8") * y[:, None, None].astype("uint8"),
        y=y + 7,
    )
    flags = "--data=grey.npz", "--backbone=small.keras", "--method=lp_ft", "--steps=4"
    run = succeed("finetune", folder, *flags)
    assert [float(row["distance"]) > 0 for row in metrics(run)] == [False] * 3 + [True] * 2
    assert tfgda.class_names(run / "model.keras") == ["7", "8"]
    assert len(predictions(folder, "--run=out", "--data=photos/blue/0.png")) == 1
    np.save(folder / "fractions.npy", np.full((2, 12, 12), 0.8))
    with pytest.warns(UserWarning, match=r"another scale \(0 to 1\)"):
        converted = predictions(folder, "--run=out", "--data=fractions.npy")
    np.save(folder / "bytes.npy", np.full((2, 12, 12), 204, "uint8"))
    assert converted == predictions(folder, "--run=out", "--data=bytes.npy")


@pytest.mark.slow
@pytest.mark.usefixtures("no_pictures")
def test_a_runs_model_is_a_backbone_without_its_augmentation(folder):
    succeed("finetune", folder, *PHOTOS, "--steps=1")
    flags = "--data=photos", "--backbone=out/model.keras", "--steps=1", "--noaugmentation"
    again = succeed("finetune", folder, *flags, output="again")
    for run, augments in ((folder / "out", True), (again, False)):
        layers = keras.saving.load_model(run / "model.keras").backbone.layers
        assert any(isinstance(layer, tfgda.layers.MirrorAndShift) for layer in layers) == augments


@pytest.mark.slow
def test_a_diverged_run_says_so_and_keeps_finite_weights(folder):
    flags = "--optimizer=sgd", "--learning_rate=1e30", "--method=baseline", "--output_dir=out"
    assert_one_line(call("finetune", folder, *PHOTOS, *flags), "diverged")
    weights = keras.saving.load_model(folder / "out/model.keras").get_weights()
    assert all(np.isfinite(weight).all() for weight in weights)


@pytest.mark.slow
@pytest.mark.usefixtures("no_pictures")
def test_a_killed_an_interrupted_and_an_extended_run_end_as_an_unbroken_one(folder):
    flags = *PHOTOS, "--method=entame(warmup=4,batch_norm=train)", "--batch_size=8"
    flags += ("--checkpoint_freq=3",)
    unbroken = succeed("finetune", folder, *flags, "--steps=12", output="unbroken")

    def stopped_at(number, stop, steps):
        with stopping(Progress, "_after_step", number, stop):
            return call("finetune", folder, *flags, f"--steps={steps}", "--output_dir=out")

    # The first is within the warm-up, and the second after it.
    assert stopped_at(4, sys.exit, 10).stderr == ""
    assert "Interrupted. The same command resumes" in stopped_at(4, ctrl_c, 10).stderr
    assert tfgda.class_names(folder / "out/model.keras") == list(COLOURS)
    assert "resuming after step 7" in stopped_at(99, sys.exit, 10).stdout
    assert_same_run(succeed("finetune", folder, *flags, "--steps=12"), unbroken)
    shutil.copy(folder / "photos/blue/0.png", folder / "photos/blue/new.png")
    assert_one_line(stopped_at(99, sys.exit, 12), "--data was")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--test_data=other"], "the class 'green', which the training data lacks"),
        (["--features=pool"], "Set features to the layer"),
        (["--method=fast", "--method=entame(head=zero)"], "head must be one of"),
        (["--method=entame", "--batch_size=1"], "Raise --batch_size"),
        (["--data=digits"], "have shape (64,) and the backbone takes (8, 8, 3)"),
        (["--source_data=photos"], "must be numbers of the backbone's outputs"),
        (["--backbone=photos/blue/0.png"], "is not a .keras file"),
        (["--method=fst"], "Use entame, fast, baseline"),
        (["--method=fast(rate=1)"], "Its settings are: head, normalize"),
        (["--method=entame", "--head_learning_rate=1"], "has no effect"),
        (["--steps=1", "--epochs=1"], "Keep one"),
    ],
)
def test_bad_input_gets_one_line_and_leaves_no_folder(folder, flags, message):
    shutil.copytree(folder / "photos/blue", folder / "other/green")
    shutil.copytree(folder / "photos/blue", folder / "other/BLUE")
    assert_one_line(call("finetune", folder, *PHOTOS, *flags, "--output_dir=out"), message)
    assert not (folder / "out").exists()


@pytest.mark.parametrize("program", ["finetune", "predict", "continual"])
def test_help_comes_before_keras_loads(tmp_path, program):
    result = start(program, tmp_path, "--helpshort", backend="one that Keras would refuse")
    assert "--batch_size" in result.stdout


def test_predict_overwrites_nothing_and_names_what_is_missing(folder):
    flags = "--run=photos", "--data=photos"
    assert_one_line(call("predict", folder, *flags, "--output=small.keras"), "exists already")
    assert_one_line(call("predict", folder, *flags), "has no model.keras")
    assert_one_line(call("predict", folder, "--data=photos"), "--run is missing")


@pytest.mark.slow
@pytest.mark.usefixtures("no_pictures")
def test_without_rates_it_probes_once_and_trains_as_if_they_were_given(folder, monkeypatch):
    monkeypatch.setattr("tfgda.finetuning.rates._FEWEST_EXAMPLES", 8)
    flags = *PHOTOS, "--method=fast", "--batch_size=8"
    first = call("finetune", folder, *flags, "--steps=4", "--output_dir=out")
    using = next(line for line in first.stdout.splitlines() if line.startswith("Using"))
    assert (folder / "out" / "rates.png").exists()
    longer = call("finetune", folder, *flags, "--steps=6", "--output_dir=out")
    assert using in longer.stdout
    assert "Probing" not in longer.stdout
    given = succeed("finetune", folder, *flags, "--steps=6", *using.split()[1:], output="given")
    assert not (given / "rates.png").exists()
    assert summary(given)["distance"] == pytest.approx(summary(folder / "out")["distance"])
