"""The default method of `tfgda-finetune`, on texts and on the images that a table lists."""

import sys
import types

import keras
import numpy as np
import pandas as pd
import pytest
from PIL import Image

import tfgda
import tiny_encoders
from programs import (
    assert_one_line,
    assert_same_run,
    call,
    metrics,
    predictions,
    stopping,
    succeed,
    summary,
)
from tfgda.finetuning import clock, features
from tfgda.finetuning.progress import Progress

pytestmark = [pytest.mark.once, pytest.mark.usefixtures("no_grappler", "no_pictures")]
TEXTS = "--data=reviews.csv", "--text_column=review", "--label_column=liked", "--backbone=bert"
LISTED = "--data=scans/list.csv", "--image_column=file", "--backbone=dinov2"


@pytest.fixture
def folder(tmp_path):
    tiny_encoders.bert(tmp_path / "bert")
    tiny_encoders.dinov2(tmp_path / "dinov2")
    texts, y = tiny_encoders.reviews(200)
    table = pd.DataFrame({"id": range(200), "Review": texts, "liked": np.where(y, "yes", "no")})
    table.assign(site=np.arange(200) // 70).to_csv(tmp_path / "reviews.csv", sep=";", index=False)
    (tmp_path / "scans").mkdir()
    colours = np.random.default_rng(0).choice([40, 200], (120, 3))
    for at, colour in enumerate(colours):
        Image.new("RGB", (20, 12), tuple(colour)).save(tmp_path / f"scans/{at}.png")
    table = pd.DataFrame(1 * (colours > 100), columns=["red", "green", "blue"])
    table["tags"] = [";".join(table.columns[row > 100]) for row in colours]
    table["weight"], table["patient"] = 1000.5 + colours[:, 0], np.arange(120) // 4
    table.assign(file=[f"{at}.png" for at in table.index]).to_csv(tmp_path / "scans/list.csv")
    return tmp_path


def crossed(count):
    """No linear function of the backbone's features tells these classes apart."""
    *x, noise = np.random.default_rng(0).normal(size=(3, count)).astype("float32")
    x = np.stack(x, axis=1)
    keras.utils.set_random_seed(0)
    stack = keras.layers.Dense(32, "tanh"), keras.layers.Dense(8, "tanh")
    backbone = keras.Sequential([keras.Input((2,)), *stack])
    return {"data": (x, 1 * (x[:, 0] * x[:, 1] > 0.05 * noise)), "backbone": backbone, "verbose": 0}


@pytest.mark.slow
def test_it_trains_past_the_probe_stops_by_itself_and_falls_back_from_a_wrecking_rate(tmp_path):
    def run(name, **settings):
        return summary(tfgda.finetune(**crossed(1000) | settings, output_dir=tmp_path / name).path)

    probe, tuned = run("probe", method="auto(freeze=true)", steps=5), run("tuned")
    assert probe["steps"] == 0 and probe["test_accuracy"] < 0.85
    assert tuned["test_accuracy"] > 0.88 and tuned["scored_step"] > 0
    x = crossed(1000)["data"][0]
    guessed = run("guessed", data=(x, np.arange(1000) % 2))
    assert 0 < guessed["steps"] < 1000  # of 2,250 in its 100 passes
    wrecked = run("wrecked", method="auto", learning_rate=300.0, steps=40)
    assert wrecked["scored_step"] == 0
    assert wrecked["test_loss"] == pytest.approx(probe["test_loss"], 1e-5)
    assert "progressive_accuracy" not in metrics(tmp_path / "tuned")[0]


@pytest.mark.slow
@pytest.mark.parametrize("method", ["auto", "fast"])
def test_the_time_limit_ends_a_run_in_time(tmp_path, monkeypatch, method):
    """On a clock that a step moves by a second, and that stands still otherwise."""
    now = [clock.time.monotonic()]
    monkeypatch.setattr(clock, "time", types.SimpleNamespace(monotonic=lambda: now[0]))
    tick = keras.callbacks.LambdaCallback(
        on_train_batch_begin=lambda *_, **__: now.append(now.pop() + 1)
    )
    settings = {"method": method, "time_limit": 60, "steps": 80, "callbacks": [tick], "seeds": 2}
    settings |= crossed(100) | {"output_dir": tmp_path / "out"}
    results = tfgda.finetune(**settings)
    steps = [run["steps"] for run in summary(results.path)["runs"]]
    assert 45 < sum(steps) <= 60 and abs(steps[0] - steps[1]) < 8
    assert f"The time limit stopped {method} at step" in str(results)
    longer = tfgda.finetune(**settings | {"time_limit": 2000})
    assert [run["steps"] for run in summary(longer.path)["runs"]] == [80, 80]


@pytest.mark.slow
def test_a_run_that_is_killed_in_its_features_and_in_training_ends_as_an_unbroken_one(folder):
    flags = *TEXTS, "--steps=14", "--checkpoint_freq=3", "--validation_freq=4", "--batch_size=8"
    unbroken = succeed("finetune", folder, *flags, output="unbroken")
    for where in ((features.Features, "compute", 1), (Progress, "_after_step", 10)):
        with stopping(*where, sys.exit):
            call("finetune", folder, *flags, "--output_dir=out")
        assert (folder / "out/checkpoint/validation_features.npz").exists()
    assert_same_run(succeed("finetune", folder, *flags), unbroken)


@pytest.mark.slow
def test_texts_give_a_model_that_takes_strings_with_adapters_and_exports(folder):
    flags = "--lora=2", "--method=fast", "--learning_rate=0.02", "--steps=80"
    exports = (f"--export={kind}" for kind in ("onnx", "saved_model", "litert"))
    run = succeed("finetune", folder, *TEXTS, *flags, *exports)
    assert summary(run)["test_accuracy"] > 0.9
    texts = ["very good food", "the awful film"]
    logits = keras.saving.load_model(run / "model.keras").predict(texts)
    assert logits.argmax(axis=1).tolist() == [1, 0]
    assert tfgda.predict(run, texts)["class"].tolist() == ["yes", "no"]
    row = predictions(folder, "--run=out", "--data=reviews.csv")[3]
    assert (row["id"], row["label"]) == ("3", "yes")

    alone = tfgda.adapt(tfgda.load_pretrained(folder / "bert"), 2, "fast", lora=2)
    alone.load_adapters(run / "adapters.npz")
    np.testing.assert_allclose(alone(texts), logits, atol=1e-4)
    import onnxruntime

    session = onnxruntime.InferenceSession(run / "model.onnx")
    exported = session.run(None, {"inputs": np.array([[2, 15, 5, 12, 3]], "int32")})[0]
    np.testing.assert_allclose(exported, logits[:1], atol=1e-3)
    assert {"model.tflite", "saved_model", "tokenizer.json"} < {p.name for p in run.iterdir()}


@pytest.mark.slow
def test_labels_in_columns_and_in_lists_agree_and_patients_stay_in_one_split(folder):
    flags = *LISTED, "--group_column=patient", "--method=auto(freeze=true)"
    columns = succeed("finetune", folder, *flags, "--label_column=blue,green,red")
    lists = "--label_column=tags", "--task=multilabel"
    assert_same_run(succeed("finetune", folder, *flags, *lists, output="lists"), columns)
    assert summary(columns)["test_f1"] == 1
    split = np.load(columns / "split.npz")
    patients = [set(split[f"{name}_rows"] // 4) for name in ("train", "validation", "test")]
    assert sum(map(len, patients)) == len(set.union(*patients)) == 30
    for run in ("out", "lists"):
        table = tfgda.predict(folder / run, folder / "scans/list.csv")
        assert table.attrs["scores"]["f1"] == 1 and (table["classes"] == table["label"]).all()


@pytest.mark.slow
@pytest.mark.parametrize("method", ["auto", "entame(learning_rate=0.01)"])
def test_a_quantity_is_predicted_and_scored_in_its_own_unit(folder, method):
    flags = "--label_column=weight", "--task=regression", f"--method={method}", "--steps=60"
    run = succeed("finetune", folder, *LISTED, *flags, "--noaugmentation", "--export=onnx")
    table = tfgda.predict(run, folder / "scans/list.csv")
    errors, split = (table["prediction"] - table["label"]).abs(), np.load(run / "split.npz")
    assert errors.mean() < 20  # of 80 for a constant
    for name, rows in (("test_mae", "test_rows"), ("val_mae", "validation_rows")):
        assert summary(run)[name] == pytest.approx(errors[split[rows]].mean(), abs=0.01)


@pytest.mark.slow
def test_a_mixed_run_repeats_from_its_flags_and_only_other_methods_get_a_usual_length(folder):
    (x, y), backbone, _ = crossed(100).values()
    np.savez(folder / "rows.npz", x=x, y=y)
    backbone.save(folder / "small.keras")
    flags = "--data=rows.npz", "--backbone=small.keras", "--method=auto", "--method=fast"
    run = succeed("finetune", folder, *flags, "--default=steps=3")
    assert tfgda.export(run / "fast/seed_0", "saved_model").is_dir()
    assert [one["steps"] > 3 for one in summary(run)["runs"]] == [True, False]
    again = succeed("finetune", folder, "--flagfile=out/flags.txt", output="again")
    assert_same_run(again / "auto/seed_0", run / "auto/seed_0")
    alone = succeed("finetune", folder, "--flagfile=out/auto/seed_0/flags.txt", output="alone")
    assert_same_run(alone, run / "auto/seed_0")
    succeed("finetune", folder, *flags, "--default=steps=3", "--steps=5", output="out")
    assert not list(run.rglob("saved_model"))


@pytest.mark.slow
def test_a_file_that_is_listed_twice_is_in_one_split_and_a_changed_one_is_noticed(folder):
    table = pd.read_csv(folder / "scans/list.csv")
    pd.concat([table, table]).to_csv(folder / "scans/list.csv")
    flags = *LISTED, "--label_column=red", "--method=auto(freeze=true)"
    split = np.load(succeed("finetune", folder, *flags) / "split.npz")
    assert not set(split["test_rows"] % 120) & set(split["train_rows"] % 120)
    same = call("finetune", folder, *flags, "--test_data=scans/list.csv")
    assert_one_line(same, "All rows of a table repeat a test row")
    Image.new("RGB", (20, 12)).save(folder / "scans/5.png")
    assert_one_line(call("finetune", folder, *flags, "--output_dir=out"), "the listed images")


@pytest.mark.parametrize(
    ("flags", "cell", "message"),
    [
        (TEXTS, "", "'review' is empty in 1 of 201 rows, such as row 202"),
        (TEXTS, "very " * 30, "row 202 of the data. Shorten them, or give --max_tokens=24"),
        ((*TEXTS, "--backbone=dinov2"), "a", "The backbone takes no text"),
        ((*TEXTS, "--backbone=scans"), "a", "cannot be loaded"),
        ((*TEXTS, "--text_column=text"), "a", "has no column 'text'"),
        (TEXTS[::2], "a", "needs --text_column or --image_column, one of: id, Review"),
        ((*LISTED, "--label_column=tags"), "a", "may list several labels"),
        ((*LISTED, "--label_column=red,weight"), "a", "must hold 0 and 1"),
        ((*LISTED, "--label_column=red", "--image_folder=bert"), "a", "120 of 120 are missing"),
        ((*LISTED, "--label_column=red", "--backbone=bert"), "a", "takes text, not images"),
        ((*TEXTS, "--method=frozen", "--lora=2"), "a", "no effect on a frozen backbone"),
    ],
)
def test_bad_input_gets_one_line_and_leaves_no_folder(folder, flags, cell, message):
    with (folder / "reviews.csv").open("a") as file:
        file.write(f"200;{cell};yes;2\n")
    flags = *flags, *["--backbone=dinov2"] * (len(flags) == 2)
    assert_one_line(call("finetune", folder, *flags, "--output_dir=out"), message)
    assert not (folder / "out").exists()


@pytest.mark.slow
@pytest.mark.usefixtures("quick_lowering")
def test_a_federation_takes_texts_and_listed_images_and_sends_only_adapters(folder):
    flags = "--client_column=site", "--lora=2", "--rounds=8", "--batch_size=16"
    run = succeed("federate", folder, *TEXTS, *flags, "--algorithm=fedavg")
    assert summary(run)["test_accuracy"] > 0.65
    factors, head = 2 * 2 * 2 * 2 * tiny_encoders.WIDTH, 2 * tiny_encoders.WIDTH + 2
    assert summary(run)["bytes_up"] == 8 * 3 * 4 * (factors + head)
    assert tfgda.predict(run, folder / "reviews.csv").attrs["scores"]["accuracy"] > 0.65
    assert (run / "adapters.npz").exists()
    flags = "--client_column=patient", "--label_column=red", "--rounds=2"
    run = succeed("federate", folder, *LISTED, *flags, output="images")
    assert tfgda.predict(run, folder / "scans/list.csv").attrs["scores"]["accuracy"] > 0.9
