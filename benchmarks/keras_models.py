"""The workloads' networks, of stock Keras layers."""

from typing import Any

import keras
from keras import layers

import tfgda
from workloads import CLASSES, DISTILBERT, LORA_RANK, RESNET_BLOCKS, Workload


def _cnn3x3(x: Any) -> Any:
    for filters in (32, 64):
        x = layers.Conv2D(filters, 3, activation="relu")(x)
    x = layers.Flatten()(layers.Dropout(0.25)(layers.MaxPooling2D()(x)))
    return layers.Dropout(0.5)(layers.Dense(128, "relu")(x))


def _resnet(x: Any) -> Any:
    def unit(x: Any, filters: int, size: int, stride: int) -> Any:
        x = layers.Conv2D(filters, size, stride, "same", use_bias=False)(x)
        return layers.GroupNormalization(2, epsilon=1e-5)(x)

    x = layers.MaxPooling2D(3, 2, "same")(layers.ReLU()(unit(x, 64, 7, 2)))
    for filters, stride in RESNET_BLOCKS:
        shortcut = x if stride == 1 else unit(x, filters, 1, stride)
        x = unit(layers.ReLU()(unit(x, filters, 3, stride)), filters, 3, 1)
        x = layers.ReLU()(layers.Add()([x, shortcut]))
    return layers.GlobalAveragePooling2D()(x)


def _lstm(x: Any) -> Any:
    return layers.LSTM(256)(layers.LSTM(256, return_sequences=True)(layers.Embedding(80, 8)(x)))


def _gru(x: Any) -> Any:
    return layers.GRU(128, return_sequences=True)(layers.Embedding(80, 32, mask_zero=True)(x))


def _lora(x: Any) -> Any:
    import keras_hub

    backbone = keras_hub.models.Backbone.from_preset(f"hf://{DISTILBERT}")
    backbone.enable_lora(LORA_RANK)
    return backbone({"token_ids": x, "padding_mask": x > 0})[:, 0]


def network(workload: Workload) -> keras.Model:
    if workload.name in ("mlp", "cnn"):
        return getattr(tfgda.models, workload.name)(workload.input_shape, CLASSES)
    body = {"cnn3x3": _cnn3x3, "resnet": _resnet, "lstm": _lstm, "gru": _gru, "lora": _lora}
    inputs = keras.Input(workload.input_shape, dtype="int32" if workload.vocabulary else None)
    return keras.Model(inputs, layers.Dense(CLASSES)(body[workload.name](inputs)))


def compiled(workload: Workload, seed: int = 0) -> keras.Model:
    keras.utils.set_random_seed(seed)
    model = network(workload)
    model.compile(
        keras.optimizers.SGD(workload.learning_rate),
        keras.losses.SparseCategoricalCrossentropy(from_logits=True),
        metrics=["accuracy"],
    )
    return model
