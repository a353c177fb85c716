"""All checks of a GPU, as one job in pieces of under ten minutes. The same command goes on.

It checks the reference trajectories, times every workload beside pfl or timm, and runs Table 7.2's
CIFAR-10 cell. It needs JAX, Keras, pytest and hypothesis. Peers run in this environment if they are
installed here, and otherwise in one of their own.
"""

import argparse
import dataclasses
import functools
import importlib.util
import json
import os
import re
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import contenders
import numpy as np
from contenders import Contender, Result

from workloads import WORKLOADS

ROOT = contenders.HERE.parent
PAGE = ROOT / "docs" / "evidence" / "speed.md"
MARKS = "<!-- make gpu writes from here -->\n", "<!-- to here -->"
OURS = {
    "KERAS_BACKEND": "jax",
    "TFGDA_CACHE": "off",
    # The whole card, for each process in turn.
    "CUDA_VISIBLE_DEVICES": os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0],
}
CUDA_GRAPHS = {
    "XLA_FLAGS": "--xla_gpu_enable_command_buffer=+WHILE,+CONDITIONAL,+CUDNN,+CUBLAS,+CUBLASLT "
    "--xla_gpu_graph_min_graph_size=1"
}
#: Local epochs, and our rounds.
SIZES = {"cnn": (5, 200), "mlp": (5, 1200), "cnn3x3": (1, 200), "finetune": (1, 20)}
ALGORITHMS = "FedAvg", "FedDyn", "SCAFFOLD", "AdaBest"
SEEDS, PFL_PROCESSES, PIECE_SECONDS, ALL_SECONDS = 5, 5, 570, 2400
UNFINISHED = 75  # the exit status that asks for another piece


class Step(NamedTuple):
    work: str
    name: str
    run: Callable[[float], Result]  # takes the seconds that it may use
    most_seconds: float = 150


def in_our_environment(*arguments: Any, timeout: float | None = None, **more: str) -> str:
    command, environment = [sys.executable, *arguments], os.environ | OURS | more
    done = subprocess.run(
        command, cwd=ROOT, env=environment, capture_output=True, text=True, timeout=timeout
    )
    if done.returncode:
        raise RuntimeError(done.stdout + done.stderr)
    return done.stdout


@dataclasses.dataclass(frozen=True)
class Job:
    folder: Path
    small: bool
    cifar10: Path | None

    def trajectories(self, flags: dict[str, str], timeout: float) -> Result:
        """In full float32: a card's default products keep 10 bits, and miss the references."""
        chosen = "vmap and fedavg" if self.small else "vmap or forms"
        tests = "tests/test_trajectories.py", "tests/test_blocks.py", "-k", chosen
        exact = flags | {"JAX_DEFAULT_MATMUL_PRECISION": "highest"}
        printed = in_our_environment("-m", "pytest", "-q", *tests, timeout=timeout, **exact)
        return {"outcome": printed.splitlines()[-1]}

    def timed(self, contender: Contender, workload: str, timeout: float) -> Result:
        epochs, rounds = SIZES.get(workload, (1, 50))
        is_peer = "peers." in contender.arguments
        flags = (
            f"--epochs={epochs}",
            f"--rounds={6 if is_peer and workload != 'finetune' else rounds}",
        )
        flags = ("--epochs=1", "--rounds=2", "--cohort=2") if self.small else flags
        result = contenders.measure(contender, workload, *flags, timeout=timeout)
        if not (result["on_gpu"] or self.small):
            raise RuntimeError("It ran on the CPU. Install its library for this card.")
        first, *later = result["seconds"]
        return {"first": first, "round": statistics.median(later)}

    def cell(self, algorithm: str, timeout: float) -> Result:
        folder, data = self.folder / "table_7_2" / algorithm, self.cifar10
        flags = [f"--only={label}" for label in ("CIFAR-10", "10%", "0.3", algorithm)]
        if self.small:
            flags += ["--rounds=2", "--clients=4", "--clients_per_round=2", "--local_epochs=1"]
            x = np.random.default_rng(0).integers(256, size=(400, 32, 32, 3), dtype="uint8")
            np.savez(data := self.folder / "noise.npz", x=x, y=np.arange(400) % 10)
        flags += [f"--path=CIFAR-10={data.resolve()}"] if data else []
        program = "-c", "from tfgda_apps.reproduce import run; run()", "table_7_2", "--size=full"
        in_our_environment(*program, *flags, "--seeds=1", f"--output_dir={folder}", timeout=timeout)
        summary = json.loads(
            max(folder.rglob("summary.json"), key=lambda p: len(p.parts)).read_text()
        )
        scores = "aggregate {test_accuracy:.1%}, all clients {test_all_clients_accuracy:.1%}"
        return {"outcome": (scores + ", {seconds:.0f} s of rounds").format(**summary)}

    def steps(self) -> Iterator[Step]:
        """The most important first."""

        def timed(workload: str, name: str, contender: Contender) -> Step:
            is_here = contender.peer and importlib.util.find_spec("pfl")
            contender = contender._replace(peer=None) if is_here else contender
            run = functools.partial(self.timed, contender, workload)
            return Step(WORKLOADS[workload].title, name, run)

        def ours(flags: str = "", **environment: str) -> Contender:
            return Contender(None, f"-m run_blocks {flags}", OURS | environment)

        for name, flags in {"tfgda": {}, "tfgda, CUDA graphs": CUDA_GRAPHS}.items():
            yield Step("trajectories", name, functools.partial(self.trajectories, flags), 300)
        for workload in sorted(WORKLOADS, key=lambda name: name != "cnn"):
            if workload == "finetune":
                yield timed(workload, "tfgda", Contender(None, "-m run_finetune", OURS))
                yield timed(workload, "timm", Contender("pfl", "-m peers.run_timm", OURS))
            else:
                yield timed(workload, "tfgda", ours())
                yield timed(workload, "pfl, one process", contenders.pfl(1, **OURS))
        for name in ALGORITHMS:
            yield Step("Table 7.2, CIFAR-10", name, functools.partial(self.cell, name), 300)
        for workload in ("cnn", "mlp"):
            yield timed(workload, "tfgda, CUDA graphs", ours(**CUDA_GRAPHS))
            several = contenders.pfl(2 if self.small else PFL_PROCESSES, **OURS)
            yield timed(workload, f"pfl, {several.processes} processes", several)
        yield timed("mlp", f"tfgda, each of {SEEDS} seeds", ours(f"--seeds={SEEDS}"))
        yield timed("cnn", "tfgda, bfloat16", ours("--precision=bfloat16"))
        for form in ("native", "patches", "spectral"):
            yield timed("cnn", f"tfgda, {form} form", ours(TFGDA_CONVOLUTION=form))


def table(card: str, results: dict[str, dict[str, Result]]) -> str:
    header = "| work | contender | outcome | first round, s | later rounds, s | × ours |"
    lines = [f"On {card}:", "", header, "|---|---|---|--:|--:|--:|"]
    for work, rows in results.items():
        ours = rows.get("tfgda", {}).get("round", float("nan"))
        for name, row in rows.items():
            cells = f"{row.get('outcome')} | | |"
            if "round" in row:
                cells = f"| {row['first']:.1f} | {row['round']:.4f} | {row['round'] / ours:.2f}"
            lines.append(f"| {work} | {name} | {cells} |")
    return "\n".join(lines) + "\n"


def run_piece(steps: list[Step], results: dict[str, dict[str, Result]], save: Any) -> bool:
    """Whether it got to the end."""
    started = time.monotonic()
    for step in steps:
        if step.name in results.get(step.work, {}):
            continue
        spent = sum(row["spent"] for rows in results.values() for row in rows.values())
        allowed, now = min(step.most_seconds, ALL_SECONDS - spent), time.monotonic()
        if now - started + allowed > PIECE_SECONDS:
            return False
        try:
            row = step.run(allowed) if allowed > 0 else {"outcome": "not run: out of time"}
        except subprocess.TimeoutExpired:
            row = {"outcome": f"not done in {allowed:.0f} s"}
        except RuntimeError as error:
            print(str(error)[-3000:], file=sys.stderr)
            row = {"outcome": "failed"}
        results.setdefault(step.work, {})[step.name] = row | {"spent": time.monotonic() - now}
        print(step.work, step.name, row, flush=True)
        save()
    return True


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default=Path("runs"), help="keeps the job's state")
    parser.add_argument("--cifar10", type=Path, help="a local copy, in place of Keras's download")
    parser.add_argument("--small", action="store_true", help="a few rounds, on any device")
    parser.add_argument("--skip", nargs="+", default=[], help="words in the rows to leave out")
    parser.add_argument("--retry", action="store_true", help="runs the rows that failed again")
    args = parser.parse_args()
    card = in_our_environment("-c", "import jax; print(jax.devices()[0].device_kind)").strip()
    if card == "cpu" and not args.small:
        sys.exit('JAX sees no GPU. Install ".[jax-cuda]", or try this script with --small.')
    folder = args.output.resolve() / re.sub(r"\W+", "-", f"gpu {card}{' small' * args.small}")
    folder.mkdir(parents=True, exist_ok=True)
    state = folder / "results.json"
    results = json.loads(state.read_text()) if state.exists() else {}
    for rows in results.values() if args.retry else ():
        for name in [name for name, row in rows.items() if row.get("outcome") == "failed"]:
            del rows[name]

    def save() -> None:
        state.with_suffix(".partial").write_text(json.dumps(results, indent=1))
        state.with_suffix(".partial").replace(state)
        (folder / "table.md").write_text(table(card, results), encoding="utf-8")

    steps = Job(folder, args.small, args.cifar10).steps()
    steps = [s for s in steps if not any(word in f"{s.work} {s.name}" for word in args.skip)]
    if any(s.name.startswith(("pfl", "timm")) for s in steps) and not importlib.util.find_spec(
        "pfl"
    ):
        contenders.python_of("pfl")
    if not run_piece(steps, results, save):
        print("This piece is done. Run the same command for the next.")
        sys.exit(UNFINISHED)
    if not args.small:
        before, _, rest = PAGE.read_text(encoding="utf-8").partition(MARKS[0])
        after = rest[rest.index(MARKS[1]) :]
        PAGE.write_text(f"{before}{MARKS[0]}{table(card, results)}\n{after}", encoding="utf-8")
    print(f"\n{table(card, results)}\nWritten to {folder / 'table.md' if args.small else PAGE}")
    sys.exit(
        any(row.get("outcome") == "failed" for own in results.values() for row in own.values())
    )


if __name__ == "__main__":
    main()
