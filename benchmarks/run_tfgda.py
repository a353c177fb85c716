"""FedAvg through `Simulation.fit`, with default settings."""

from typing import Any

import keras
import keras_models

import federated
import workloads


def simulate(
    workload: workloads.Workload, algorithm: federated.Algorithm, seed: int = 0, **options: Any
) -> federated.Simulation:
    model = options.pop("model", None) or keras_models.compiled(workload, seed)
    clients = dict(enumerate(options.pop("clients", None) or workload.clients()))
    sizes = {"local_epochs": workload.epochs, "batch_size": workload.batch_size}
    return federated.Simulation(model, algorithm, clients, seed=seed, **sizes, **options)


def main() -> None:
    args = workloads.arguments()
    work = args.workload
    model, clients = keras_models.compiled(work), work.clients()
    # The first round includes making the simulation: tracing, compiling and moving the data.
    clock = workloads.Clock()
    simulation = simulate(
        work, federated.FedAvg(), model=model, clients=clients, precision=args.precision
    )
    tick = keras.callbacks.LambdaCallback(on_epoch_end=clock.tick)
    simulation.fit(work.rounds, work.cohort, callbacks=[tick])
    workloads.report(args.output, clock, simulation.evaluate(clients[0])["loss"])


if __name__ == "__main__":
    main()
