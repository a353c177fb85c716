"""`Simulation.fit` with default settings. The variant names the algorithm."""

import time

import keras

import federated
import tfgda
import workloads


def main() -> None:
    args = workloads.arguments()
    workload, clients = args.workload, args.workload.clients()
    keras.utils.set_random_seed(0)
    model = getattr(tfgda.models, workload.name)(workload.input_shape, workloads.CLASSES)
    model.compile(
        keras.optimizers.SGD(workloads.LEARNING_RATE),
        keras.losses.SparseCategoricalCrossentropy(from_logits=True),
        metrics=["accuracy"],
    )
    # The first round includes making the simulation: tracing, compiling and moving the data.
    clock = [time.perf_counter()]
    simulation = federated.Simulation(
        model,
        getattr(federated, args.variant or "FedAvg")(),
        dict(enumerate(clients)),
        local_epochs=workload.epochs,
        batch_size=workloads.BATCH_SIZE,
    )
    tick = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: clock.append(time.perf_counter()))
    simulation.fit(workload.rounds, callbacks=[tick])
    workloads.report(args.output, clock, simulation.evaluate(clients[0])["loss"])


if __name__ == "__main__":
    main()
