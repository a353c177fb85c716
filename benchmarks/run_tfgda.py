"""FedAvg through `Simulation.fit`, with default settings."""

import time
from typing import Any

import keras

import federated
import tfgda
import workloads


def simulate(
    workload: workloads.Workload,
    algorithm: federated.Algorithm,
    model: keras.Model | None = None,
    **options: Any,
) -> federated.Simulation:
    keras.utils.set_random_seed(0)
    model = model or getattr(tfgda.models, workload.name)(workload.input_shape, workloads.CLASSES)
    model.compile(
        keras.optimizers.SGD(workloads.LEARNING_RATE),
        keras.losses.SparseCategoricalCrossentropy(from_logits=True),
        metrics=["accuracy"],
    )
    clients = dict(enumerate(workload.clients()))
    return federated.Simulation(
        model,
        algorithm,
        clients,
        local_epochs=workload.epochs,
        batch_size=workloads.BATCH_SIZE,
        **options,
    )


def main() -> None:
    args = workloads.arguments()
    # The first round includes making the simulation: tracing, compiling and moving the data.
    clock = [time.perf_counter()]
    simulation = simulate(args.workload, federated.FedAvg())
    tick = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: clock.append(time.perf_counter()))
    simulation.fit(args.workload.rounds, callbacks=[tick])
    workloads.report(args.output, clock, simulation.evaluate(args.workload.clients()[0])["loss"])


if __name__ == "__main__":
    main()
