"""FedAvg through one long `fit`, in which several rounds and several seeds share a dispatch."""

import argparse
import time

import federated
import workloads
from federated.runtime import backend
from run_tfgda import simulate

MOST_SECONDS = 80


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--seeds", type=int, default=1)
    args = workloads.arguments(parser)
    work, options = args.workload, {"precision": args.precision, "lowering": "vmap"}
    started = time.perf_counter()
    runs = [simulate(work, federated.FedAvg(), seed, **options) for seed in range(args.seeds)]
    federated.fit_together(runs, 1, work.cohort)
    first = time.perf_counter()
    federated.fit_together(runs, 1, work.cohort)
    second = time.perf_counter()
    rounds = max(1, min(work.rounds, int(MOST_SECONDS / (second - first))))
    federated.fit_together(runs, rounds, work.cohort)
    mean = (time.perf_counter() - second) / rounds / args.seeds
    if any(run.diverged for run in runs):
        raise SystemExit("A run diverged and stopped early, so its time says nothing.")
    loss, on_gpu = runs[0].evaluate(work.clients()[0])["loss"], bool(backend.accelerator())
    workloads.report(
        args.output, [started, first, first + mean], loss, on_gpu=on_gpu, rounds=rounds
    )


if __name__ == "__main__":
    main()
