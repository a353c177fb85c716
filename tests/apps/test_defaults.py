"""What the commands do with nothing set, and that a run keeps those defaults."""

import functools
import json
import subprocess
import sys
from pathlib import Path

import keras
import numpy as np
import pandas as pd
import pytest
from PIL import Image

import federated
import programs
from federated.execution.federation import Federation
from federated.experiment import optimizers
from programs import assert_one_line, assert_same_run, call, ctrl_c, predictions, stopping, summary
from tfgda.transfer import preprocessing
from tfgda_settings.defaults import Defaults

pytestmark = [pytest.mark.once, pytest.mark.usefixtures("no_pictures", "quick_lowering")]
SMALL = ("--clients=6", "--clients_per_round=3", "--local_epochs=1")
succeed = functools.partial(programs.succeed, "federate")


@pytest.mark.slow
def test_a_run_resumes_and_repeats_as_it_began_after_defaults_have_changed(tmp_path, monkeypatch):
    flags = *SMALL, "--algorithm=fedprox"
    unbroken = succeed(tmp_path, *flags, "--rounds=3", output="unbroken")
    run = succeed(tmp_path, *flags, "--rounds=2")
    saved = json.loads((run / "run.json").read_text())
    assert saved["format_version"] == 2
    assert saved["defaults"].items() >= {"sgd.learning_rate": 0.1, "test_share": 0.2}.items()
    monkeypatch.setattr(federated.FedProx.__init__, "__defaults__", (0.7, "rescale"))
    monkeypatch.setitem(optimizers.OPTIMIZER_DEFAULTS, "learning_rate", 0.5)
    monkeypatch.setattr("federated.experiment.task.TEST_SHARE", 0.4)
    assert_same_run(succeed(tmp_path, *flags, "--rounds=3"), unbroken)
    assert_same_run(succeed(tmp_path, "--flagfile=out/flags.txt", output="again"), unbroken)
    assert "mu=0.7" in summary(succeed(tmp_path, *flags, "--rounds=1", output="new"))["settings"]
    other = "--rounds=3", "--default=sgd.learning_rate=0.2", "--output_dir=out"
    assert_one_line(call("federate", tmp_path, *flags, *other), "was 0.1 and is now 0.2")


@pytest.mark.slow
def test_a_users_class_of_a_stock_name_has_its_own_defaults(tmp_path):
    code = "class FedProx(federated.FedProx):\n def __init__(self, mu=1.0): super().__init__(mu)"
    (tmp_path / "namesake.py").write_text(f"import federated\n{code}")
    both = "--algorithm=fedprox", "--algorithm=namesake:FedProx"
    stock, own = summary(succeed(tmp_path, *SMALL, *both, "--rounds=1"))["runs"]
    assert "mu=0.02" in stock["settings"] and "mu=1.0" in own["settings"]


@pytest.mark.slow
def test_probabilities_are_true_under_class_weights_and_classes_are_as_scored(tmp_path):
    """The input says nothing, and a tenth are ill. The file has no header."""
    rows = [f"{'ab'[row % 2]},1,{'yes' if row % 20 < 2 else 'no'}" for row in range(400)]
    (tmp_path / "visits.data").write_text("\n".join(rows))
    flags = "--data=visits.data", "--column_names=site,x,ill", "--client_column=site"
    more = "--label_column=ill", "--class_weight=yes=27", "--nobaselines", "--rounds=10"
    run = succeed(tmp_path, *flags, *more, "--batch_size=200")
    (row, *_) = predictions(tmp_path, "--run=out", "--data=visits.data")
    assert float(row["probability_yes"]) == pytest.approx(0.1, abs=0.02)
    assert (row["class"], summary(run)["test_accuracy"]) == ("yes", pytest.approx(0.1))


@pytest.mark.slow
def test_a_dark_scan_alone_is_predicted_on_the_scale_of_the_training_set(tmp_path):
    rng = np.random.default_rng(0)
    for name, top in (("dark", 1000), ("light", 4000)):
        (tmp_path / "scans" / name).mkdir(parents=True)
        for index in range(20):
            pixels = rng.integers(top, size=(8, 8), dtype="uint16")
            Image.fromarray(pixels).save(tmp_path / f"scans/{name}/{index}.png")
    flags = "--data=scans", "--image_size=8", "--clients=2", "--clients_per_round=2", "--rounds=10"
    assert summary(succeed(tmp_path, *flags, "--partition=iid"))["test_accuracy"] == 1
    assert predictions(tmp_path, "--run=out", "--data=scans/dark/0.png")[0]["class"] == "dark"


@pytest.mark.parametrize(("dtype", "black", "white"), [("uint16", 0, 4095), ("int16", -900, 900)])
def test_deep_arrays_reach_a_preset_as_bytes(dtype, black, white):
    x = np.linspace(black, white, 48).astype(dtype).reshape(1, 4, 4, 3)
    preset = keras.Sequential([keras.Input((4, 4, 3)), keras.layers.Identity()])
    fields = {"backbone": "hf://a/b", "image_size": None, "augmentation": False}
    options = type("Options", (), fields | {"default": Defaults()})
    first = preprocessing.build(preset, x, options, preprocessing.extremes(x))
    np.testing.assert_allclose(np.ravel(first(x)), np.linspace(0, 255, 48), atol=0.2)


@pytest.mark.parametrize(
    ("program", "flags", "message"),
    [
        ("federate", ["--seeds=1000000000"], "limited to 1,000"),
        ("federate", ["--batch_size=1000000000", "--fill_last_batch"], "Lower batch_size"),
        ("federate", ["--local_epochs=1000000000"], "local_epochs must be"),
        ("federate", ["--default=adabest.beta"], "NAME=VALUE"),
        ("federate", ["--default=adastride.rate=0.9"], "is no setting. Use own_rate"),
        ("federate", ["--default=antialiass=false"], "is no setting"),
        ("federate", ["--default=batch_size=null"], "--default=batch_size"),
        ("federate", ["--schedule=os:execv"], "os has no class called execv"),
        ("federate", ["--schedule=io:FileIO"], "no LearningRateSchedule called FileIO"),
        ("federate", ["--algorithm=pip.__main__:Main"], "Unknown algorithm"),
        (
            "federate",
            ["--data=photos", "--image_size=4096", "--clients=2", "--clients_per_round=2"],
            "Lower --image_size",
        ),
        ("finetune", ["--image_size=100000"], "limited to 4,096"),
        ("finetune", ["--data=photos", "--backbone=wide.keras", "--image_size=4096"], "A batch of"),
        (
            "federate",
            [
                "--data=four.csv",
                "--client_column=site",
                "--label_column=ill",
                "--algorithm=fedavg",
                "--privacy=fixed(epsilon=8)",
            ],
            "of these 4 only 2 would train",
        ),
    ],
)
def test_what_cannot_work_is_refused_before_training(tmp_path, program, flags, message):
    pd.DataFrame({"site": [*"abcd"] * 4, "x": range(16), "ill": [0, 1] * 8}).to_csv(
        tmp_path / "four.csv"
    )
    for index in range(6):
        (folder := tmp_path / "photos" / "ab"[index % 2]).mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (4, 4)).save(folder / f"{index}.png")
    if "--backbone=wide.keras" in flags:
        stack = [keras.Input((None, None, 3)), keras.layers.Conv2D(2**14, 1)]
        keras.Sequential(stack).save(tmp_path / "wide.keras")
    assert_one_line(call(program, tmp_path, *flags, "--output_dir=out"), message)
    assert not (tmp_path / "out").exists()


@pytest.mark.slow
def test_training_goes_on_when_the_reader_of_its_output_has_left(tmp_path):
    command = Path(sys.executable).with_name("tfgda-federate")
    flags = *SMALL, "--rounds=2", "--lowering=graph", "--output_dir=out"
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([command, *flags], cwd=tmp_path, **pipes) as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)
    assert summary(tmp_path / "out")["rounds"] == 2


@pytest.mark.slow
def test_a_sweep_that_is_cut_short_has_its_flags_and_the_report_whole_values(tmp_path):
    flags = "federate", *SMALL, "--rounds=2", "--vary=learning_rate=0.1,0.2", "--output_dir=out"
    with stopping(Federation, "commit", 1, ctrl_c):
        assert call("sweep", tmp_path, *flags).returncode == 130
    programs.succeed("sweep", tmp_path, "--flagfile=out/flags.txt")
    for path, label in zip(
        (tmp_path / "out").glob("*/flags.txt"), ("ill y/n", "cost/day"), strict=True
    ):
        path.write_text(f"{path.read_text()}--label_column={label}\n")
    assert "label_column=ill y/n" in call("report", tmp_path, "out").stdout
