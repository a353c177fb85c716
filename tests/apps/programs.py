"""Runs the programs: in this process, which saves importing Keras, or as users start them."""

import contextlib
import csv
import importlib
import io
import itertools
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path
from unittest import mock

import keras
import pytest
from absl.testing import flagsaver

from helpers import assert_same


def call(program, folder, *flags):
    out, err = io.StringIO(), io.StringIO()
    with (
        contextlib.chdir(folder),
        contextlib.redirect_stdout(out),
        contextlib.redirect_stderr(err),
        flagsaver.flagsaver(),
        mock.patch.dict(os.environ),
        mock.patch.object(sys, "argv", [program, *map(str, flags)]),
        pytest.raises(SystemExit) as stopped,
    ):
        importlib.import_module(f"tfgda_apps.{program}").run()
    return subprocess.CompletedProcess(
        flags, stopped.value.code or 0, out.getvalue(), err.getvalue()
    )


def _command(program, flags):
    return [Path(sys.executable).with_name(f"tfgda-{program}"), *flags]


def start(program, folder, *flags, backend):
    environment = {**os.environ, "KERAS_BACKEND": backend}
    if backend == "jax":  # which must need no TensorFlow
        (folder / "tensorflow.py").write_text("raise ImportError")
        environment["PYTHONPATH"] = os.pathsep.join([str(folder), os.environ["PYTHONPATH"]])
        environment["XLA_FLAGS"] = os.environ.get("JAX_XLA_FLAGS", "")
    del environment["TF_CPP_MIN_LOG_LEVEL"]
    command = _command(program, flags)
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)


def signal_when(program, folder, *flags, ready, number):
    """Sends the signal to a process of its own once `ready()`, and returns status and stderr."""
    pipes = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(_command(program, flags), cwd=folder, **pipes) as process:
        while process.poll() is None and not ready():
            time.sleep(0.02)
        process.send_signal(number)
        errors = process.communicate()[1]
    return process.returncode, errors


def ctrl_c():
    signal.raise_signal(signal.SIGINT)


@contextlib.contextmanager
def stopping(owner, method, number, stop):
    """Calls `stop` after the method's call of this `number`."""
    original, calls = getattr(owner, method), itertools.count(1)

    def counted(*args):
        result = original(*args)
        if next(calls) == number:
            stop()
        return result

    # A background job inherits an ignored SIGINT.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with mock.patch.object(owner, method, counted):
            yield
    finally:
        signal.signal(signal.SIGINT, before)


def succeed(program, folder, *flags, output="out", **process):
    """In a process of its own if that is given a backend."""
    result = (start if process else call)(
        program, folder, *flags, f"--output_dir={output}", **process
    )
    assert (result.returncode, result.stderr) == (0, "")
    return folder / output


def predictions(folder, *flags):
    result = call("predict", folder, *flags)
    assert result.returncode == 0, result.stderr
    return list(csv.DictReader(io.StringIO(result.stdout)))


def summary(run):
    return json.loads((run / "summary.json").read_text())


def metrics(run):
    with (run / "metrics.csv").open() as file:
        return [{k: v for k, v in row.items() if k != "seconds"} for row in csv.DictReader(file)]


def assert_one_line(result, message):
    assert result.returncode == 1
    assert len(result.stderr.splitlines()) == 1, result.stderr
    assert message in result.stderr


def assert_same_run(run, expected):
    assert metrics(run) == metrics(expected)
    assert summary(run) | {"seconds": 0} == summary(expected) | {"seconds": 0}
    assert_same(
        *(keras.saving.load_model(r / "model.keras").get_weights() for r in (run, expected))
    )
