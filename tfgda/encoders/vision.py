"""ViT and DINOv2."""

import math

import keras
import numpy as np
from keras import layers

from tfgda.encoders import blocks
from tfgda.encoders.source import Source
from tfgda.errors import InputError
from tfgda.layers.transformer import PatchEmbedding


def _bicubic(length: int, size: int) -> np.ndarray:
    """The matrix that resizes an axis as PyTorch does. Keras's bicubic has another kernel."""
    centres = (np.arange(size) + 0.5) * length / size - 0.5
    taps = np.floor(centres)[:, None] + np.arange(-1, 3)
    d = np.abs(taps - centres[:, None])
    shares = np.where(d <= 1, (1.25 * d - 2.25) * d * d + 1, -0.75 * (((d - 5) * d + 8) * d - 4))
    matrix = np.zeros((size, length))
    np.add.at(matrix, (np.arange(size)[:, None], taps.clip(0, length - 1).astype(int)), shares)
    return matrix


def _positions(stored: np.ndarray, grid: list[int]) -> np.ndarray:
    side = math.isqrt(len(stored) - 1)
    rows, columns = (_bicubic(side, size) for size in grid)
    square = stored[1:].reshape(side, side, -1)
    resized = np.einsum("ih,jw,hwc->ijc", rows, columns, square, optimize=True)
    return np.concatenate([stored[:1], resized.reshape(math.prod(grid), -1)])


def load(source: Source, size: tuple[int, ...]) -> keras.Model:
    """From prepared images of this size to the class token, or to the source's classes."""
    shared, patch = blocks.settings(source), source.config["patch_size"]
    if min(size) < patch:
        raise InputError(f"{source.name} has patches of {patch} pixels. Give a larger image_size.")
    images = keras.Input((*size, 3))
    embedding = PatchEmbedding({"width": shared["width"], "patch": patch}, name="embedding")
    x = blocks.stack(source, embedding(images))
    embedding.cls_token.assign(source["embeddings.cls_token"])
    stored = source["embeddings.position_embeddings"][0]
    embedding.positions.assign(_positions(stored, [side // patch for side in size]))
    kernel, bias = source.pair("embeddings.patch_embeddings.projection")
    embedding.projection.set_weights([kernel.swapaxes(0, 1).reshape(-1, shared["width"]), bias])
    norm = layers.LayerNormalization(epsilon=shared["epsilon"], name="final_norm")
    x = norm(x[:, 0])
    norm.set_weights(source.pair("layernorm"))
    if source.config["model_type"] == "vit" and "classifier.weight" in source:
        weights = source.pair("classifier")
        head = layers.Dense(len(weights[1]), name="classifier")
        x = head(x)
        head.set_weights(weights)
    return keras.Model(images, x, name=source.config["model_type"])
