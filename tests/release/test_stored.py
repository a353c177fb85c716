"""What each release wrote still opens, and goes on to where an unbroken run of it ended."""

import re
import shutil

import keras
import numpy as np
import pytest

import stored_runs
import tfgda
from helpers import assert_close, classifier
from programs import call, metrics, predictions, succeed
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


@pytest.mark.parametrize("name", ["adabest", "private"])
def test_a_checkpoint_keeps_the_defaults_that_it_began_with(release, name):
    for rounds in (HALF + 1, WHOLE):  # also through a checkpoint of today's format
        ended = stored_runs.fit_with_defaults(
            release / name, rounds, classifier(), name == "private"
        )
    assert_close(ended, np.load(release / "expected_with_defaults.npz")[name])


@pytest.mark.slow
def test_a_sweeps_new_points_get_the_defaults_of_its_old_ones(release):
    points = stored_runs.sweep(release, "0.1,0.3", "sweep")
    assert_close(points, np.load(release / "expected_with_defaults.npz")["sweep"])
    assert "--default=adabest.beta=0.96" in (release / "sweep" / "best.flags").read_text()


def test_a_run_folder_resumes_by_its_first_command_and_is_told_from_todays(release):
    for length in (HALF + 1, WHOLE):
        succeed("federate", release, *stored_runs.flags("federate", length), output="federate")
    assert_close(stored_runs.weights_of(release / "federate"), expected(release, "federate"))
    again = succeed("federate", release, "--flagfile=federate/flags.txt", output="again")
    assert_close(stored_runs.weights_of(again), expected(release, "federate"))
    succeed("federate", release, *stored_runs.flags("federate", WHOLE), output="today")
    table = call("report", release, "federate", "today").stdout
    assert "adabest.beta=0.96" in table and "adabest.beta=None" in table
