"""Several devices and several processes, each in processes of their own."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import keras
import numpy as np
import pytest

from helpers import assert_close
from programs import metrics, summary

pytestmark = [pytest.mark.slow, pytest.mark.once]

SIMULATE = [sys.executable, Path(__file__).with_name("simulate.py")]
FEDERATE = [
    Path(sys.executable).with_name("tfgda-federate"),
    *("--clients=12", "--clients_per_round=5", "--local_epochs=1", "--size_sigma=0.3"),
    *("--learning_rate=0.01", "--checkpoint_freq=2", "--validation_freq=2"),
]


@pytest.fixture
def start(tmp_path):
    """Starts a command on JAX with so many virtual devices, and ends it with the test."""

    def run(*command, devices=1):
        environment = os.environ | {
            "KERAS_BACKEND": "jax",
            "JAX_NUM_CPU_DEVICES": str(devices),
            "XLA_FLAGS": os.environ.get("JAX_XLA_FLAGS", ""),
            "PYTHONPATH": f"{os.environ['PYTHONPATH']}{os.pathsep}{Path(__file__).parents[1]}",
        }
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        process = subprocess.Popen(command, cwd=tmp_path, env=environment, **pipes)
        stack.enter_context(process)
        stack.callback(process.kill)
        return process

    with contextlib.ExitStack() as stack:
        yield run


def succeed(*processes):
    outputs = [process.communicate(timeout=300) for process in processes]
    assert [process.returncode for process in processes] == [0] * len(processes), outputs
    return [out for out, _ in outputs]


def free_address():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return f"127.0.0.1:{server.getsockname()[1]}"


def test_four_devices_and_two_processes_give_the_weights_of_one(start, tmp_path, monkeypatch):
    monkeypatch.setenv("WITHOUT_TENSORFLOW", "1")  # Keras would import it even on JAX
    succeed(start(*SIMULATE, "1"), start(*SIMULATE, "4", devices=4))
    address = free_address()
    _, worker = succeed(*(start(*SIMULATE, "2", address, id_) for id_ in "01"))
    assert "clients_per_round is 3 here and 4 at process 0" in worker
    runs = {count: np.load(tmp_path / f"{count}.npz") for count in (1, 2, 4)}
    for count, run in runs.items():
        assert run["devices"] == count
        assert_close(run["results"], runs[1]["results"])


def test_a_run_that_loses_a_worker_fails_and_resumes_on_other_devices(start, tmp_path):
    run, cluster = tmp_path / "run", [f"--coordinator={free_address()}", "--processes=2"]
    lead, worker = (
        start(*FEDERATE, *cluster, "--rounds=9999", f"--process_id={id_}", f"--output_dir={folder}")
        for id_, folder in enumerate(("run", "unused"))
    )
    while not any(run.glob("checkpoint/records_*")):
        assert lead.poll() is None, lead.communicate()
        time.sleep(0.02)
    worker.send_signal(signal.SIGKILL)
    errors = lead.communicate(timeout=60)[1]
    assert lead.returncode == 1
    assert "Another process of this run has ended" in errors.splitlines()[-1]
    assert not worker.communicate()[0]
    assert [path.name for path in tmp_path.iterdir()] == ["run"]

    rounds = f"--rounds={len(metrics(run)) + 4}"
    resumed, _ = succeed(
        start(*FEDERATE, rounds, "--output_dir=run", devices=3),
        start(*FEDERATE, rounds, "--output_dir=whole"),
    )
    assert "resuming after round" in resumed
    assert summary(run)["devices"] == 3
    models = (keras.saving.load_model(tmp_path / name / "model.keras") for name in ("run", "whole"))
    assert_close(*(model.get_weights() for model in models))


PLACEMENT = """
import tensorflow as tf
(cpu,) = tf.config.list_physical_devices("CPU")
tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
import federated, helpers
from federated.runtime import backend
backend.device = lambda: "/CPU:1"
for lowering in ("xla", "graph"):
    simulation = federated.Simulation(
        helpers.linear(), federated.AdaBest(), helpers.population(3, 5), lowering=lowering
    )
    arguments = simulation.next_arguments("ab")
    result = simulation._runtime.invoke(simulation.process.next, arguments)
    trained = result.client_states[1].algorithm.h.tensors[0]
    for tensor in (arguments[4][0].x, trained, result.state.cloud.tensors[0]):
        print(tensor.backing_device[-5:])
"""


def test_tensorflow_works_on_the_device_that_it_chose():
    """A second CPU device stands in for a GPU."""
    command, folder = [sys.executable, "-c", PLACEMENT], Path(__file__).parents[1]
    assert subprocess.check_output(command, cwd=folder, text=True).split() == ["CPU:1"] * 6
