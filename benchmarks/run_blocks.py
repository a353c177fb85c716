"""FedAvg through one long `fit`, in which several rounds and several seeds share a dispatch."""

import argparse
import time

import federated
import workloads
from run_tfgda import simulate


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--precision")
    parser.add_argument("--seeds", type=int, default=1)
    args = workloads.arguments(parser)
    work, options = args.workload, {"precision": args.precision, "lowering": "vmap"}
    started = time.perf_counter()
    runs = [simulate(work, federated.FedAvg(), seed, **options) for seed in range(args.seeds)]
    federated.fit_together(runs, 1, work.cohort)
    first = time.perf_counter()
    federated.fit_together(runs, work.rounds, work.cohort)
    mean = (time.perf_counter() - first) / work.rounds / args.seeds
    loss = runs[0].evaluate(work.clients()[0])["loss"]
    workloads.report(args.output, [started, first, first + mean], loss)


if __name__ == "__main__":
    main()
