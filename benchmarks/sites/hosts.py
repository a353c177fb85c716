"""Runs `tfgda-server` and `tfgda-site` as users do, all on this machine."""

import contextlib
import os
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

SERVER = "server"
_SUBNET = "10.77.0"


def command(program: str, *flags: object) -> list[str]:
    return [str(Path(sys.executable).with_name(f"tfgda-{program}")), *map(str, flags)]


def distance(first: Path, second: Path) -> float:
    """The largest difference between the weights of two folders' models."""
    os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"
    import keras

    models = (
        keras.saving.load_model(one / "model.keras", compile=False) for one in (first, second)
    )
    pairs = zip(*(model.get_weights() for model in models), strict=True)
    return max(float(np.abs(one - other).max()) for one, other in pairs)


class Loopback:
    def __init__(self) -> None:
        with socket.create_server(("127.0.0.1", 0)) as listener:
            self.address = f"127.0.0.1:{listener.getsockname()[1]}"

    def prefix(self, host: str) -> list[str]:
        return []


class Namespaces:
    """A network namespace for each site, joined only to a bridge in the server's. It needs root."""

    address = f"{_SUBNET}.1:9092"

    def __init__(self, sites: Sequence[str], stack: contextlib.ExitStack) -> None:
        self._numbers = {name: at for at, name in enumerate([SERVER, *sites], 1)}
        for name in map(self._name, self._numbers):
            subprocess.run(["ip", "netns", "add", name], check=True)
            stack.callback(subprocess.run, ["ip", "netns", "delete", name])
        self._ip(SERVER, "link add hub up type bridge")
        self._ip(SERVER, f"address add {_SUBNET}.1/24 dev hub")
        for site in sites:
            at, other = self._numbers[site], self._name(site)
            self._ip(SERVER, f"link add to{at} up master hub type veth peer wire netns {other}")
            self._ip(site, f"address add {_SUBNET}.{at}/24 dev wire")
            self._ip(site, "link set wire up")

    def _name(self, host: str) -> str:
        return f"tfgda-{os.getpid()}-{self._numbers[host]}"

    def _ip(self, host: str, words: str) -> None:
        subprocess.run(["ip", "-n", self._name(host), *words.split()], check=True)

    def prefix(self, host: str) -> list[str]:
        return ["ip", "netns", "exec", self._name(host)]

    def cut(self, site: str, *, is_cut: bool) -> None:
        """Its packets are then lost, and no connection is told."""
        self._ip(
            SERVER, f"link set to{self._numbers[site]} {'nomaster' if is_cut else 'master hub'}"
        )


class Deployment:
    """Each file in `data` is a site. Each host has a folder and a log in `root`."""

    def __init__(
        self, root: Path, data: Path, flags: Sequence[str], network: Loopback | Namespaces
    ) -> None:
        self.root, self.run, self._network = root, root / SERVER, network
        files = {path.stem: path for path in sorted(data.iterdir())}
        own = f"--sites={','.join(files)}", f"--address={network.address}"
        self._commands = {SERVER: command("server", *own, *flags)} | {
            site: command("site", f"--join={self._invitation(site)}", f"--data={path}")
            for site, path in files.items()
        }
        self.sites, self.processes = list(files), dict[str, subprocess.Popen[bytes]]()
        root.mkdir()

    def _invitation(self, site: str) -> Path:
        return self.run / "invitations" / f"{site}.json"

    def start(self, host: str) -> None:
        words = [
            *self._network.prefix(host),
            *self._commands[host],
            f"--output_dir={self.root / host}",
        ]
        environment = os.environ | {"XDG_STATE_HOME": str(self.root / f"{host}.state")}
        with (self.root / f"{host}.log").open("a") as log:
            self.processes[host] = subprocess.Popen(words, env=environment, stdout=log, stderr=log)

    def kill(self, host: str) -> None:
        self.processes[host].kill()
        self.processes[host].wait()

    def log(self, host: str) -> str:
        return (self.root / f"{host}.log").read_text(encoding="utf-8")

    def is_running(self) -> bool:
        """It exits if any host has failed."""
        for host in (host for host, process in self.processes.items() if process.poll()):
            sys.exit(f"{host} failed:\n{self.log(host)}")
        return any(process.poll() is None for process in self.processes.values())

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """On leaving it, waits for the end of the run."""
        try:
            self.start(SERVER)
            while self.is_running() and not all(self._invitation(s).exists() for s in self.sites):
                time.sleep(0.1)
            for site in self.sites:
                self.start(site)
            yield
            while self.is_running():
                time.sleep(0.1)
        finally:
            for host in self.processes:
                self.kill(host)

    def simulate(self, data: Path, *flags: str) -> Path:
        """With the server's flags and cohorts."""
        folder, cohorts = self.root / "simulated", self.run / "cohorts.csv"
        own = f"--flagfile={self.run / 'flags.txt'}", f"--data={data}", f"--output_dir={folder}"
        replay = [f"--cohorts={cohorts}"] if cohorts.exists() else []
        environment = os.environ | {"XDG_STATE_HOME": str(self.root / "simulated.state")}
        subprocess.run(
            command("federate", *own, *replay, *flags),
            env=environment,
            check=True,
            stdout=subprocess.DEVNULL,
        )
        return folder
