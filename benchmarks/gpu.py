"""All checks of a GPU: the reference trajectories, then speed against pfl on the same card.

It needs JAX, Keras, pytest and hypothesis, and no TensorFlow. pfl runs in this environment if it is
installed here, and otherwise in one of its own. What does not fit in the time is marked as not run.
"""

import argparse
import importlib.util
import os
import re
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import speed

OURS = {
    "KERAS_BACKEND": "jax",
    # The whole card, for each process in turn.
    "CUDA_VISIBLE_DEVICES": os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0],
}
#: Local epochs, our rounds, and pfl's.
SIZES = {"cnn": (5, 200, 6), "mlp": (5, 1200, 6), "cnn3x3": (1, 200, 6)}
SMALL_SIZES = {"cnn": (1, 2, 2), "mlp": (1, 4, 2), "cnn3x3": (1, 2, 2)}
VARIANTS = {
    "bfloat16": ("--precision=bfloat16", {}),
    **{
        f"{form} form": ("", {"TFGDA_CONVOLUTION": form})
        for form in ("native", "patches", "spectral")
    },
}
SEEDS, PFL_PROCESSES, STEP_SECONDS = 5, 5, 150

Step = Callable[[float], dict[str, Any]]


def in_our_environment(*arguments: str, **options: Any) -> subprocess.CompletedProcess[str]:
    environment = os.environ | OURS | {"JAX_DEFAULT_MATMUL_PRECISION": "highest"}
    command = [sys.executable, *arguments]
    return subprocess.run(
        command, cwd=speed.HERE.parent, env=environment, capture_output=True, text=True, **options
    )


def trajectories(timeout: float) -> dict[str, Any]:
    """In full float32: a card's default products keep 10 bits, and miss the references' 1e-5."""
    tests = ["tests/test_trajectories.py", "tests/test_blocks.py", "-k", "vmap or forms"]
    result = in_our_environment("-m", "pytest", "-q", *tests, timeout=timeout)
    if result.returncode:
        raise RuntimeError(result.stdout + result.stderr)
    return {"outcome": result.stdout.splitlines()[-1]}


def timed(contender: speed.Contender, *arguments: str, timeout: float) -> dict[str, Any]:
    result = speed.measure(contender, *arguments, timeout=timeout)
    first, *later = result["seconds"]
    return {name: result[name] for name in ("on_gpu", "rounds")} | {
        "first": first,
        "round": statistics.median(later),
    }


def steps(sizes: dict[str, tuple[int, int, int]]) -> Iterator[tuple[str, str, Step]]:
    """The most important first."""

    def step(contender: speed.Contender, workload: str, rounds: int) -> Step:
        flags = f"--epochs={sizes[workload][0]}", f"--rounds={rounds}"
        return lambda timeout: timed(contender, workload, *flags, timeout=timeout)

    def ours(flags: str = "", environment: dict[str, str] | None = None) -> speed.Contender:
        return speed.Contender(None, f"-m run_blocks {flags}", OURS | (environment or {}))

    def pfl(processes: int) -> speed.Contender:
        peer = None if importlib.util.find_spec("pfl") else "pfl"
        return speed.pfl(processes, **OURS)._replace(peer=peer)

    yield "trajectories", "tfgda", trajectories
    for workload, (_, rounds, pfl_rounds) in sizes.items():
        yield workload, "tfgda", step(ours(), workload, rounds)
        yield workload, "pfl, one process", step(pfl(1), workload, pfl_rounds)
    for workload, (_, _, pfl_rounds) in sizes.items():
        name = f"pfl, {PFL_PROCESSES} processes"
        yield workload, name, step(pfl(PFL_PROCESSES), workload, pfl_rounds)
    together = ours(f"--seeds={SEEDS}")
    yield "mlp", f"tfgda, each of {SEEDS} seeds", step(together, "mlp", sizes["mlp"][1])
    for name, variant in VARIANTS.items():
        yield "cnn", f"tfgda, {name}", step(ours(*variant), "cnn", max(2, sizes["cnn"][1] // 4))


def table(card: str, results: dict[str, dict[str, Any]]) -> str:
    lines = [
        f"{card}\n\n| work | simulator | first round, s | later rounds, s | × ours | rounds timed |"
    ]
    lines.append("|---|---|--:|--:|--:|--:|")
    for workload, rows in results.items():
        ours = rows.get("tfgda", {}).get("round", float("nan"))
        for name, row in rows.items():
            cells = f"{row.get('outcome')} | | |"
            if "round" in row:
                cells = "{first:.1f} | {round:.4f} | {0:.2f} | {rounds}".format(
                    row["round"] / ours, **row
                )
            lines.append(f"| {workload} | {name} | {cells} |")
    return "\n".join(lines) + "\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--output", type=Path, default=Path("runs"), help="a folder for the figures"
    )
    parser.add_argument("--minutes", type=float, default=9.5, help="the limit, installs aside")
    parser.add_argument("--small", action="store_true", help="a few rounds, on any device")
    parser.add_argument("--skip", nargs="+", default=[], help="words in the rows to leave out")
    args = parser.parse_args()
    asked = in_our_environment("-c", "import jax; print(jax.devices()[0].device_kind)")
    card = asked.stdout.strip()
    if asked.returncode or (card == "cpu" and not args.small):
        sys.exit('JAX sees no GPU. Install ".[jax-cuda]", or try this script with --small.')
    if "pfl" not in args.skip and not importlib.util.find_spec("pfl"):
        speed.python_of("pfl")
    args.output.mkdir(parents=True, exist_ok=True)
    path = args.output / re.sub(r"\W+", "-", f"{card} {time.strftime('%Y%m%d %H%M%S')}")
    deadline, failed = time.monotonic() + 60 * args.minutes, False
    results: dict[str, dict[str, Any]] = {}
    for workload, name, step in steps(SMALL_SIZES if args.small else SIZES):
        if any(word in f"{workload} {name}" for word in args.skip):
            continue
        try:
            row = step(max(0, min(STEP_SECONDS, deadline - time.monotonic())))
            if card != "cpu" and not row.get("on_gpu", True):
                raise RuntimeError(f"{name} ran on the CPU. Install its library for this card.")
        except subprocess.TimeoutExpired:
            row = {"outcome": "not run: out of time"}
        except RuntimeError as error:
            print(str(error)[-3000:], file=sys.stderr)
            row, failed = {"outcome": "failed"}, True
        results.setdefault(workload, {})[name] = row
        print(workload, name, row, flush=True)
        path.with_suffix(".md").write_text(table(card, results), encoding="utf-8")
    print(f"\n{table(card, results)}\nWritten to {path}.md")
    sys.exit(failed)


if __name__ == "__main__":
    main()
