"""The seconds of a round over loopback, beside a plain Flower app that does the same work.

    python benchmarks/sites/rounds.py

In a round each site trains the thesis's MLP, and then scores the new model. Ours also writes a
checkpoint at the server and a log at each site.
"""

import datetime
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from tabulate import tabulate

import hosts
from federated.deployment.flower import credentials

ROUNDS = 30
#: A site's training rows and their width. With the second, nearly all time goes into messages.
WORK = {"540 × 784": (540, 784), "45 × 13": (45, 13)}
#: Sites, work, and the turns that the two take.
CASES = (4, "540 × 784", 3), (4, "45 × 13", 3), (16, "540 × 784", 1)
FLAGS = "--algorithm=fedavg", f"--rounds={ROUNDS}", "--monitor=val_loss"


def write_arrays(folder: Path, sites: int, rows: int, width: int) -> Path:
    folder.mkdir(parents=True)
    rng = np.random.default_rng(0)
    for site in range(sites):
        arrays = {}
        for part, count in {"train": rows, "val": 90, "test": 90}.items():
            y = np.arange(count) % 10
            x = rng.normal(np.eye(10, width)[y]).astype("float32")
            arrays |= {f"x_{part}": x, f"y_{part}": y}
        np.savez(folder / f"site{site:02}.npz", **arrays)
    return folder


def ours(root: Path, data: Path, *flags: str) -> list[float]:
    """When each round's update left the first site."""
    deployment = hosts.Deployment(root, data, [*FLAGS, *flags], hosts.Loopback())
    with deployment.running():
        pass
    lines = (root / deployment.sites[0] / "sent.jsonl").read_text(encoding="utf-8").splitlines()
    times = (one["time"] for one in map(json.loads, lines) if one["kind"] == "round")
    return [datetime.datetime.fromisoformat(one).timestamp() for one in times]


def flower(root: Path, data: Path) -> list[float]:
    root.mkdir()
    (root / "key.pem").write_bytes(key := credentials.key_pair()[0])
    (root / "certificate.pem").write_bytes(credentials.certificate(key, "127.0.0.1"))
    program = (
        sys.executable,
        Path(__file__).with_name("plain_flower.py"),
        hosts.Loopback().address,
        root,
    )
    files, quiet = list(data.iterdir()), subprocess.DEVNULL
    server = subprocess.Popen(
        [*program, str(ROUNDS), str(len(files))], stdout=subprocess.PIPE, stderr=quiet
    )
    time.sleep(10)  # its clients do not wait for it
    sites = [subprocess.Popen([*program, file], stderr=quiet) for file in files]
    ends = json.loads(server.communicate()[0])
    for site in sites:
        site.wait()
    return ends


def _seconds(times: list[float]) -> float:
    return float(np.median(np.diff(times)[2:]))


def main() -> None:
    rows = []
    for sites, name, turns in CASES:
        with tempfile.TemporaryDirectory() as folder:
            root = Path(folder)
            data = write_arrays(root / "data", sites, *WORK[name])
            pairs = [
                (
                    _seconds(flower(root / f"flower{at}", data)),
                    _seconds(ours(root / f"ours{at}", data)),
                )
                for at in range(turns)
            ]
            secure = _seconds(ours(root / "secure", data, "--aggregator=secure_sum"))
        ratios = [own / peer for peer, own in pairs]
        rows.append([sites, name, *np.median(pairs, axis=0), np.median(ratios), secure])
        print(*rows[-1], ratios, flush=True)
    header = "sites", "rows × width", "Flower, s", "ours, s", "ratio", "with a secure sum, s"
    print(tabulate(rows, header, "pipe", floatfmt=".3g"))


if __name__ == "__main__":
    main()
