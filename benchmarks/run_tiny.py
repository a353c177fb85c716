"""AdaBest on 100 of 1,000 lazy clients of 50 examples, by default settings or under `vmap`."""

import keras
import scaling

import workloads


def main() -> None:
    args = workloads.arguments()
    options = {"lowering": "vmap"} if keras.config.backend() == "jax" else {}
    simulation, clock = scaling.simulate([scaling.EXAMPLES] * 1000, **options), workloads.Clock()
    for _ in range(args.workload.rounds):
        history = simulation.fit(10, scaling.COHORT, verbose=0).history
        clock.tick()
    workloads.report(args.output, clock, history["loss"][-1])


if __name__ == "__main__":
    main()
