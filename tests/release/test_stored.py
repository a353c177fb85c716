"""What each release wrote still opens, and goes on to where an unbroken run of it ended."""

import re
import shutil

import keras
import numpy as np
import pytest

import stored_runs
import tfgda
from helpers import assert_close, classifier
from programs import call, metrics, predictions
from stored_runs import HALF, WHOLE

pytestmark = [pytest.mark.once, pytest.mark.usefixtures("quick_lowering", "no_pictures")]


@pytest.fixture(params=sorted(stored_runs.STORED.iterdir()), ids=lambda path: path.name)
def release(request, tmp_path):
    return shutil.copytree(request.param, tmp_path / "release")


def expected(release, name):
    return np.load(release / "expected.npz")[name]


def test_a_checkpoint_resumes(release):
    model = classifier()
    model.set_weights([0 * weight for weight in model.get_weights()])  # no fresh run gets there
    weights, clock = stored_runs.fit_federation(release / "checkpoint", WHOLE, model)
    assert_close(
        [weights, np.array(clock)], [expected(release, n) for n in ("checkpoint", "clock")]
    )


def test_a_keras_file_trains_on(release):
    model = keras.saving.load_model(release / "adapted.keras")
    assert_close(stored_runs.train(model, release, WHOLE - HALF), expected(release, "adapted"))


@pytest.mark.parametrize("program", stored_runs.COMMANDS)
def test_a_run_folder_is_extended_by_its_own_flags(release, program):
    length = stored_runs.flags(program, WHOLE)[-1]
    flags = f"--flagfile={program}/flags.txt", length, f"--output_dir={program}"
    result = call(program, release, *flags)
    assert result.returncode == 0, result.stderr
    # Fine-tuning saves before a step, and never after the last.
    assert (f"round {HALF}" if program == "federate" else f"step {HALF - 1}") in re.findall(
        "resuming after (.*)", result.stdout
    )
    assert_close(stored_runs.weights_of(release / program), expected(release, program))


def test_run_folders_predict_and_report(release):
    model = release / "federate" / "model.keras"
    assert tfgda.class_names(model) == ["a", "b", "c"]
    assert tfgda.table_encoding(model)(release / "users.csv").shape == (60, 4)
    rows = predictions(release, "--run=finetune", "--data=images.npz")
    assert [int(row["class"]) for row in rows] == stored_runs.images(release)[1].tolist()
    assert call("report", release, "federate").returncode == 0
    accuracy = float(metrics(release / "federate")[-1]["test_accuracy"])
    assert f"{accuracy:.1%}" in (release / "report" / "report.html").read_text(encoding="utf-8")
