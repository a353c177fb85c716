"""An adapted model as two: all up to its pooled features, and all after. Both share its layers."""

import keras

from tfgda.transfer.graph import fresh_inputs
from tfgda.transfer.model import AdaptedModel


def halves(model: AdaptedModel) -> tuple[keras.Model, keras.Model]:
    after = model.layers[model.layers.index(model.backbone) + 1 :]
    inputs = fresh_inputs(model.backbone.input)
    features = model.backbone(inputs)
    if after[0].name == "pooling":
        features = after.pop(0)(features)
    x = top_inputs = keras.Input(features.shape[1:])
    for layer in after:
        x = layer(x)
    return keras.Model(inputs, features, name="extractor"), keras.Model(top_inputs, x, name="top")
