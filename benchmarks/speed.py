"""Times tfgda and its peers on the same work, round by round in turn.

Needs Linux, uv and Python 3.11. Run nothing else on the machine meanwhile.
"""

import argparse
import os
import tempfile
import time

import contenders
import numpy as np
from contenders import Contender, Result

from workloads import WORKLOADS, Workload

CORES = len(os.sched_getaffinity(0))
AGAIN = "tfgda, run before"
OTHERS = {
    "jax": {"tfgda on JAX": Contender(None, "-m run_tfgda", {"KERAS_BACKEND": "jax"})},
    "bfloat16": {"tfgda, bfloat16": Contender(None, "-m run_tfgda --precision=bfloat16")},
    "flower": {"Flower": Contender("flower", "-m peers.run_flower")},
    # oneDNN speeds TFF up, and is off by default on some processors.
    "tff": {"TFF": Contender("tff", "-m peers.run_tff", {"TF_ENABLE_ONEDNN_OPTS": "1"})},
}


def matrix_product_rate() -> float:
    """The best FLOP/s of NumPy's float32 product of large matrices, on all cores."""
    matrix, seconds = np.ones((2048, 2048), "float32"), []
    for _ in range(3):
        started = time.perf_counter()
        matrix @ matrix
        seconds.append(time.perf_counter() - started)
    time.sleep(0.3)  # its threads spin for a while
    return 2 * len(matrix) ** 3 / min(seconds)


def field(workload: str, cache: str, others: list[str]) -> dict[str, Contender]:
    ours = {"KERAS_BACKEND": "tensorflow", "TFGDA_CACHE": cache}
    if workload == "finetune":
        timm = Contender("pfl", "-m peers.run_timm")
        return {"tfgda": Contender(None, "-m run_finetune", ours), "timm": timm}
    found = dict.fromkeys(["tfgda", AGAIN], Contender(None, "-m run_tfgda", ours))
    found |= {"pfl": contenders.pfl(CORES), "PyTorch": Contender("pfl", "-m peers.run_torch")}
    for name in others:
        found |= OTHERS[name] if name not in ("flower", "tff") or workload in ("mlp", "cnn") else {}
    return found


def print_table(work: Workload, results: dict[str, Result], rates: list[float]) -> None:
    ours = np.array(results["tfgda"]["seconds"][1:])
    print(f"\n| {work.title} | first round, s | later, s | × ours | range | share | loss |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    for name, result in results.items():
        first, *later = result["seconds"]
        low, ratio, high = np.quantile(later / ours, [0, 0.5, 1])
        share = work.flops_per_round / np.median(later) / np.median(rates)
        print(
            f"| {name} | {first:.1f} | {np.median(later):.2f} | {ratio:.2f} | {low:.2f}–{high:.2f} "
            f"| {share:.0%} | {result['loss']:.4f} |"
        )
    print(f"\n{CORES} cores, {np.median(rates) / 1e9:.0f} GFLOP/s in matrix products.", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--also", nargs="+", choices=OTHERS, default=[], help="more contenders")
    parser.add_argument("--rounds", type=int, help="of each, the first included")
    args = parser.parse_args()
    for work in map(WORKLOADS.get, args.workloads):
        with tempfile.TemporaryDirectory() as cache:
            rates: list[float] = []
            results = contenders.in_turns(
                field(work.name, cache, args.also),
                work.name,
                args.rounds or work.rounds,
                lambda rates=rates: rates.append(matrix_product_rate()),
            )
        print_table(work, results, rates)


if __name__ == "__main__":
    main()
