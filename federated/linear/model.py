"""A solved linear model, and its form in Keras."""

from typing import NamedTuple

import keras
import numpy as np
from keras import layers


class Weights(NamedTuple):
    kernel: np.ndarray
    bias: np.ndarray
    #: What each site adds to those, if anything.
    own_biases: np.ndarray | None = None
    own_kernels: np.ndarray | None = None

    def outputs(self, x: np.ndarray, site: int | None) -> np.ndarray:
        """For the rows of one site. None stands for a new one."""
        kernel, bias = self.kernel, self.bias
        if site is not None and self.own_biases is not None:
            bias = bias + self.own_biases[site]
        if site is not None and self.own_kernels is not None:
            kernel = kernel + self.own_kernels[site]
        return x @ kernel + bias

    def scaled(self, scale: float, shift: np.ndarray | float) -> "Weights":
        own = (one if one is None else scale * one for one in self[2:])
        return Weights(scale * self.kernel, scale * self.bias + shift, *own)


def _by_site(values: np.ndarray, site: keras.KerasTensor, name: str) -> keras.KerasTensor:
    table = np.vstack([np.zeros(values[0].size), values.reshape(len(values), -1)])
    return layers.Embedding(*table.shape, weights=table, name=name)(site)


def as_keras(weights: Weights, network: keras.Model | None = None) -> keras.Model:
    """Of stock layers. It adds any `network`'s outputs.

    With sites' own weights, a last input is the site's number from 1, or 0 for a new site.
    """
    width, is_personal = len(weights.kernel), weights.own_biases is not None
    inputs = keras.Input((width + is_personal,))
    x = inputs[:, :width] if is_personal else inputs
    dense = layers.Dense(len(weights.bias), name="linear")
    terms = [dense(x), *([network(x)] if network else [])]
    dense.set_weights(weights[:2])
    if weights.own_biases is not None:
        terms.append(_by_site(weights.own_biases, inputs[:, width], "own_biases"))
    if weights.own_kernels is not None:
        kernels = _by_site(weights.own_kernels, inputs[:, width], "own_kernels")
        terms.append(layers.Dot(1)([layers.Reshape(weights.kernel.shape)(kernels), x]))
    outputs = layers.Add()(terms) if terms[1:] else terms[0]
    return keras.Model(inputs, outputs, name="corrected_network" if network else "linear")
