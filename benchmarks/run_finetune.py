"""An adapted ResNet-18 through `fit`, with default settings."""

import keras

import tfgda
import workloads


def main() -> None:
    args = workloads.arguments()
    work, (x, y) = args.workload, args.workload.clients()[0]
    keras.utils.set_random_seed(0)
    pretrained = tfgda.load_pretrained(f"hf://{workloads.RESNET}", work.input_shape[0])
    x, clock = 128 + 50 * x, workloads.Clock()
    model = tfgda.adapt(pretrained, workloads.CLASSES)
    model.compile()
    tick = keras.callbacks.LambdaCallback(on_epoch_end=clock.tick)
    history = model.fit(x, y, work.batch_size, work.rounds, callbacks=[tick]).history
    on_gpu = not keras.distribution.list_devices()[0].startswith("cpu")
    workloads.report(args.output, clock, history["loss"][-1], on_gpu=on_gpu, rounds=work.rounds - 1)


if __name__ == "__main__":
    main()
