"""FedAvg through `Simulation.fit`, with default settings."""

import time
from typing import Any

import keras
from keras import layers

import federated
import tfgda
import workloads


def network(workload: workloads.Workload) -> keras.Model:
    if workload.name != "cnn3x3":
        return getattr(tfgda.models, workload.name)(workload.input_shape, workloads.CLASSES)
    return keras.Sequential(
        [
            keras.Input(workload.input_shape),
            layers.Conv2D(32, 3, activation="relu"),
            layers.Conv2D(64, 3, activation="relu"),
            layers.MaxPooling2D(),
            layers.Dropout(0.25),
            layers.Flatten(),
            layers.Dense(128, "relu"),
            layers.Dropout(0.5),
            layers.Dense(workloads.CLASSES),
        ]
    )


def simulate(
    workload: workloads.Workload, algorithm: federated.Algorithm, seed: int = 0, **options: Any
) -> federated.Simulation:
    keras.utils.set_random_seed(seed)
    model = network(workload)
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
        batch_size=workload.batch_size,
        seed=seed,
        **options,
    )


def main() -> None:
    args = workloads.arguments()
    # The first round includes making the simulation: tracing, compiling and moving the data.
    clock = [time.perf_counter()]
    simulation = simulate(args.workload, federated.FedAvg())
    tick = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: clock.append(time.perf_counter()))
    simulation.fit(args.workload.rounds, args.workload.cohort, callbacks=[tick])
    workloads.report(args.output, clock, simulation.evaluate(args.workload.clients()[0])["loss"])


if __name__ == "__main__":
    main()
