"""FedAvg in TensorFlow Federated 0.87, on its default C++ runtime."""

import math

import tensorflow as tf
import tensorflow_federated as tff

import workloads


def network(workload: workloads.Workload) -> tf.keras.Model:
    def start(fan_in: int) -> dict[str, object]:
        limit = 1 / math.sqrt(fan_in)
        return {
            name: tf.keras.initializers.RandomUniform(-limit, limit)
            for name in ("kernel_initializer", "bias_initializer")
        }

    layers = [tf.keras.layers.InputLayer(workload.input_shape)]
    widths = (784, 100, 100)
    if workload.name == "cnn":
        for channels in (3, 64):
            layers.append(tf.keras.layers.Conv2D(64, 5, activation="relu", **start(25 * channels)))
            layers.append(tf.keras.layers.MaxPooling2D())
        layers.append(tf.keras.layers.Flatten())
        widths = (1600, 384, 192)
    layers.append(tf.keras.layers.Dense(widths[1], "relu", **start(widths[0])))
    layers.append(tf.keras.layers.Dense(widths[2], "relu", **start(widths[1])))
    layers.append(tf.keras.layers.Dense(workloads.CLASSES, **start(widths[2])))
    return tf.keras.Sequential(layers)


def main() -> None:
    args = workloads.arguments()
    clients = args.workload.clients()
    # Batched beforehand: slicing and shuffling rows in tf.data would slow TFF down.
    data = [
        tf.data.Dataset.from_tensor_slices(
            tuple(array.reshape(-1, args.workload.batch_size, *array.shape[1:]) for array in client)
        ).repeat(args.workload.epochs)
        for client in clients
    ]
    loss = tf.keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    process = tff.learning.algorithms.build_weighted_fed_avg(
        lambda: tff.learning.models.from_keras_model(
            network(args.workload), loss=loss, input_spec=data[0].element_spec
        ),
        client_optimizer_fn=tff.learning.optimizers.build_sgdm(workloads.LEARNING_RATE),
    )
    clock = workloads.Clock()
    state = process.initialize()
    for _ in range(args.workload.rounds):
        state = process.next(state, data).state
        clock.tick()
    model = network(args.workload)
    process.get_model_weights(state).assign_weights_to(model)
    workloads.report(args.output, clock, loss(clients[0][1], model(clients[0][0])))


if __name__ == "__main__":
    main()
