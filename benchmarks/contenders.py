"""Runs tfgda or a peer on a workload, in a process and an environment of its own."""

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping
from multiprocessing import connection
from pathlib import Path
from typing import Any, NamedTuple

import psutil

HERE = Path(__file__).resolve().parent
SETTINGS = {
    "FLWR_TELEMETRY_ENABLED": "0",
    "FLWR_DISABLE_UPDATE_CHECK": "1",
    "RAY_USAGE_STATS_ENABLED": "0",
    "CUDA_VISIBLE_DEVICES": "",
    "TFGDA_CACHE": "off",  # so that a first round compiles
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # keeps Ray on loopback
}
Result = dict[str, Any]


class Contender(NamedTuple):
    peer: str | None
    arguments: str
    environment: Mapping[str, str] = {}
    processes: int = 1


def pfl(processes: int, **environment: str) -> Contender:
    torchrun = f"-m torch.distributed.run --nproc-per-node={processes} --master-addr=127.0.0.1"
    arguments = f"{torchrun if processes > 1 else ''} -m peers.run_pfl"
    return Contender("pfl", arguments, environment, processes)


def python_of(peer: str | None) -> Path:
    """Builds the peer's environment on first use."""
    if peer is None:
        return Path(sys.executable)
    folder = HERE.parent / ".peers" / peer
    if not (folder / "installed").exists():
        uv = [sys.executable, "-m", "uv", "--quiet"]
        subprocess.run([*uv, "venv", "--clear", "--python=3.11", folder], check=True)
        files = [f"--requirements=peers/{peer}.txt", "--overrides=peers/overrides.txt"]
        subprocess.run([*uv, "pip", "install", f"--python={folder}", *files], check=True, cwd=HERE)
        (folder / "installed").touch()
    return folder / "bin" / "python"


class Running(NamedTuple):
    process: subprocess.Popen[bytes]
    folder: Path

    def result(self, timeout: float | None = None) -> Result:
        if self.process.wait(timeout):
            raise RuntimeError((self.folder / "log.txt").read_text())
        return json.loads((self.folder / "result.json").read_text())


@contextlib.contextmanager
def _started(contender: Contender, workload: str, *flags: str, **more: str) -> Iterator[Running]:
    with tempfile.TemporaryDirectory() as folder, Path(folder, "log.txt").open("w") as log:
        command = [python_of(contender.peer), *contender.arguments.split()]
        process = subprocess.Popen(
            [*command, workload, Path(folder, "result.json"), *flags],
            cwd=HERE,
            env={
                **os.environ,
                "PYTHONPATH": str(HERE),
                **SETTINGS,
                **contender.environment,
                **more,
            },
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
        try:
            yield Running(process, Path(folder))
        finally:
            # torchrun's workers have sessions of their own, and TFF leaves its worker running.
            with contextlib.suppress(psutil.NoSuchProcess):
                for child in psutil.Process(process.pid).children(recursive=True):
                    child.kill()
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def measure(
    contender: Contender, workload: str, *flags: str, timeout: float | None = None
) -> Result:
    with _started(contender, workload, *flags) as running:
        return running.result(timeout)


def _joined(server: socket.socket, running: Running) -> connection.Connection:
    while not connection.wait([server], 1):
        if running.process.poll() is not None:
            running.result()
    return connection.Connection(server.accept()[0].detach())


def in_turns(
    contenders: Mapping[str, Contender], workload: str, rounds: int, between: Callable[[], Any]
) -> dict[str, Result]:
    """All stay alive and take a round each in turn, so that a machine's drift touches all alike."""
    with contextlib.ExitStack() as stack:
        address = f"{stack.enter_context(tempfile.TemporaryDirectory())}/turns"
        server = stack.enter_context(socket.create_server(address, family=socket.AF_UNIX))
        runs, lines = dict[str, Running](), dict[str, list[connection.Connection]]()

        def go_on(name: str) -> None:
            for line in lines[name]:
                line.send_bytes(b"go")

        def wait_for(name: str) -> None:
            try:
                for line in lines[name]:
                    line.recv_bytes()
            except EOFError:
                runs[name].result()
                raise

        for name, contender in contenders.items():
            started = _started(contender, workload, f"--rounds={rounds}", TURNS=address)
            runs[name] = stack.enter_context(started)
            lines[name] = [_joined(server, runs[name]) for _ in range(contender.processes)]
            wait_for(name)
        for _ in range(rounds - 1):
            between()
            for name in contenders:
                go_on(name)
                wait_for(name)
        for name in contenders:
            go_on(name)
        return {name: running.result() for name, running in runs.items()}
