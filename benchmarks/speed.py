"""Times tfgda, TFF, pfl and Flower on the same work, in turn, each in its own environment.

Needs Linux, uv and Python 3.11 (for TFF). Run nothing else on the machine meanwhile.
"""

import argparse
import contextlib
import json
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import psutil

from workloads import WORKLOADS

HERE = Path(__file__).resolve().parent
CORES = len(os.sched_getaffinity(0))
SETTINGS = {
    "FLWR_TELEMETRY_ENABLED": "0",
    "FLWR_DISABLE_UPDATE_CHECK": "1",
    "RAY_USAGE_STATS_ENABLED": "0",
    "CUDA_VISIBLE_DEVICES": "",
    "JAX_ENABLE_COMPILATION_CACHE": "false",  # so that each pass compiles
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # keeps Ray on loopback
}


class Contender(NamedTuple):
    peer: str | None
    arguments: str
    environment: dict[str, str]


def pfl(processes: int, **environment: str) -> Contender:
    torchrun = f"-m torch.distributed.run --nproc-per-node={processes} --master-addr=127.0.0.1"
    return Contender("pfl", f"{torchrun if processes > 1 else ''} -m peers.run_pfl", environment)


CONTENDERS = {
    "tfgda": Contender(None, "-m run_tfgda", {"KERAS_BACKEND": "tensorflow"}),
    "tfgda on JAX": Contender(None, "-m run_tfgda", {"KERAS_BACKEND": "jax"}),
    "pfl, a process per core": pfl(CORES),
    "pfl, one process": pfl(1),
    "Flower": Contender("flower", "-m peers.run_flower", {}),
    # oneDNN speeds TFF up, and is off by default on some processors.
    "TFF": Contender("tff", "-m peers.run_tff", {"TF_ENABLE_ONEDNN_OPTS": "1"}),
}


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


def matrix_product_rate() -> float:
    """The best FLOP/s of NumPy's float32 product of large matrices, on all cores."""
    matrix, seconds = np.ones((2048, 2048), "float32"), []
    for _ in range(10):
        started = time.perf_counter()
        matrix @ matrix
        seconds.append(time.perf_counter() - started)
    return 2 * len(matrix) ** 3 / min(seconds)


def measure(
    contender: Contender, workload: str, *flags: str, timeout: float | None = None
) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder, "result.json")
        log = Path(folder, "log.txt")
        with log.open("w") as file:
            process = subprocess.Popen(
                [python_of(contender.peer), *contender.arguments.split(), workload, output, *flags],
                cwd=HERE,
                env={**os.environ, "PYTHONPATH": str(HERE), **SETTINGS, **contender.environment},
                stdout=file,
                stderr=file,
                start_new_session=True,
            )
        try:
            if process.wait(timeout):
                raise RuntimeError(log.read_text())
        finally:
            # torchrun's workers have sessions of their own, and TFF leaves its worker running.
            with contextlib.suppress(psutil.NoSuchProcess):
                for child in psutil.Process(process.pid).children(recursive=True):
                    child.kill()
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
        return json.loads(output.read_text())


def print_table(workload: str, results: dict[str, list[dict[str, Any]]], rate: float) -> None:
    steady = {
        name: [statistics.median(run["seconds"][1:]) for run in runs]
        for name, runs in results.items()
    }
    ours = statistics.median(steady["tfgda"])
    print(f"\n| {workload} | first round, s | later rounds, s | range | × ours | share | loss |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    for name, runs in results.items():
        first = statistics.median(run["seconds"][0] for run in runs)
        seconds = statistics.median(steady[name])
        share = WORKLOADS[workload].flops_per_round / seconds / rate
        spread = f"{min(steady[name]):.3f}–{max(steady[name]):.3f}"
        print(
            f"| {name} | {first:.1f} | {seconds:.3f} | {spread} "
            f"| {seconds / ours:.2f} | {share:.0%} | {runs[0]['loss']:.4f} |",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--passes", type=int, default=2, help="how often each contender runs")
    args = parser.parse_args()
    for contender in CONTENDERS.values():
        python_of(contender.peer)
    for workload in args.workloads:
        # Only pfl is run on the benchmark of its own paper.
        peers = (None, "pfl") if workload == "cnn3x3" else (None, "pfl", "flower", "tff")
        contenders = {name: one for name, one in CONTENDERS.items() if one.peer in peers}
        results: dict[str, list[dict[str, Any]]] = {name: [] for name in contenders}
        rates = []
        for _ in range(args.passes):
            for name, contender in contenders.items():
                rates.append(matrix_product_rate())
                results[name].append(measure(contender, workload))
        print_table(workload, results, statistics.median(rates))
        print(f"\n{CORES} cores, {statistics.median(rates) / 1e9:.0f} GFLOP/s in matrix products.")


if __name__ == "__main__":
    main()
