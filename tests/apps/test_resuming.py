"""`tfgda-federate` after a kill, and aimed at a folder that is taken."""

import functools
import json
import shutil
import signal

import numpy as np
import pytest
from sklearn.datasets import load_digits

import programs
from federated.execution.federation import Federation
from programs import assert_one_line, assert_same_run, ctrl_c, metrics, stopping, summary
from tfgda import files
from tfgda.checkpoints.folder import CheckpointFolder

pytestmark = [pytest.mark.once, pytest.mark.slow, pytest.mark.usefixtures("no_pictures")]
SMALL = ("--clients=6", "--clients_per_round=3", "--local_epochs=1")
federate = functools.partial(programs.call, "federate")
succeed = functools.partial(programs.succeed, "federate")


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_f12_processes_that_are_killed_and_terminated_end_as_an_unbroken_run(tmp_path):
    flags = *SMALL, "--lowering=graph", "--monitor=val_loss", "--checkpoint_freq=4"
    run = tmp_path / "out"

    def stop_after(rounds, number):
        def ready():
            return (run / "metrics.csv").exists() and len(metrics(run)) >= rounds

        arguments = "federate", tmp_path, *flags, "--rounds=60", "--output_dir=out"
        return programs.signal_when(*arguments, ready=ready, number=number)

    assert stop_after(6, signal.SIGKILL) == (-signal.SIGKILL, "")
    message = "error: Terminated. The same command resumes the run in out.\n"
    assert stop_after(len(metrics(run)) + 3, signal.SIGTERM) == (143, message)
    assert CheckpointFolder(run / "checkpoint", "round").load().step == len(metrics(run)) < 60
    succeed(tmp_path, *flags, "--rounds=60")
    # The finished run went back to its best round, and a longer one must not go on from that.
    assert summary(run)["scored_round"] < 60
    succeed(tmp_path, *flags, "--rounds=64")
    assert_same_run(run, succeed(tmp_path, *flags, "--rounds=64", output="unbroken"))


@pytest.mark.usefixtures("quick_lowering")
def test_without_a_folder_the_same_command_resumes_and_skips_what_is_done(tmp_path):
    flags = *SMALL, "--rounds=3", "--seeds=2"
    with stopping(Federation, "commit", 5, ctrl_c):
        assert federate(tmp_path, *flags).returncode == 130
    (run,) = (tmp_path / "runs").iterdir()
    assert (run / "adastride/seed_1/model.keras").exists()
    first = contents(run / "adastride/seed_0")
    assert "resuming after round 2" in federate(tmp_path, *flags).stdout
    assert contents(run / "adastride/seed_0") == first
    assert [row["round"] for row in metrics(run)] == list("123123")


@pytest.mark.usefixtures("quick_lowering")
def test_a_folder_that_is_taken_is_left_as_it_is(tmp_path):
    x, y = load_digits(return_X_y=True)
    np.savez(tmp_path / "d.npz", x=x, y=y)
    np.savez(tmp_path / "fewer.npz", x=x[1:], y=y[1:])
    (code := tmp_path / "edited.py").write_text("from federated import AdaBest")
    flags = (
        *SMALL,
        "--data=d.npz",
        "--rounds=2",
        "--output_dir=out",
        "--algorithm=edited.py:AdaBest",
    )
    run = succeed(tmp_path, *flags)
    before = contents(run)
    for change, message in [
        ("--learning_rate=0.5", "--learning_rate was unset and is now 0.5"),
        ("--rounds=1", "--rounds was 2 and is now 1"),
        ("--data=fewer.npz", "the number of rows was 1797 and is now 1796"),
    ]:
        assert_one_line(federate(tmp_path, *flags, change), message)
    code.write_text("from federated import FedAvg as AdaBest")
    assert_one_line(federate(tmp_path, *flags), "the code in edited.py was 29 bytes")
    code.write_text("from federated import AdaBest")
    with files.claimed(run):
        assert_one_line(federate(tmp_path, *flags), "Another run is using out")
    assert "done already" in federate(tmp_path, *flags).stdout
    assert contents(run) == before

    shutil.move(tmp_path / "d.npz", tmp_path / "moved.npz")
    assert "done already" in federate(tmp_path, *flags, "--data=moved.npz").stdout
    assert_one_line(federate(tmp_path, "--output_dir=out"), "--flagfile=out/flags.txt")
    record = json.loads((run / "run.json").read_text())
    (run / "run.json").write_text(json.dumps(record | {"format_version": 3}))
    assert_one_line(federate(tmp_path, *flags, "--data=moved.npz"), "newer tfgda")
    (run / "run.json").unlink()
    assert_one_line(federate(tmp_path, *flags, "--data=moved.npz"), "already holds another run")
    assert len(programs.predictions(tmp_path, "--run=out", "--data=digits")) == 1797
