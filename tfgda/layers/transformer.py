"""The layers of BERT and of vision transformers, with each block as one layer of a graph."""

import math
from typing import Any

import keras
from keras import layers, ops

from tfgda import keras_internals
from tfgda.data.texts import Tokenizer

Tensor = Any


class _Configured(keras.Layer):
    """Its `settings` are its config. It starts at zero, since its weights come from a file."""

    def __init__(self, settings: dict[str, Any], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.settings = settings

    def _dense(self, name: str, inputs: int, units: int, activation: Any = None) -> layers.Dense:
        own = {"kernel_initializer": "zeros", "dtype": self.dtype_policy, "name": name}
        layer = layers.Dense(units, activation, **own)
        layer.build((None, inputs))
        return layer

    def _norm(self, name: str) -> layers.LayerNormalization:
        epsilon, width = self.settings["epsilon"], self.settings["width"]
        layer = layers.LayerNormalization(epsilon=epsilon, dtype=self.dtype_policy, name=name)
        layer.build((None, width))
        return layer

    def _dropout(self) -> keras.Layer:
        return layers.Dropout(self.settings["dropout"], dtype=self.dtype_policy, name="dropout")

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"settings": dict(self.settings)}


@keras.saving.register_keras_serializable(package="tfgda")
class TransformerBlock(_Configured):
    """Settings: width, inner_width, heads, activation, epsilon, dropout, norm_first and
    layer_scale."""

    def __init__(self, settings: dict[str, Any], **kwargs: Any) -> None:
        super().__init__(settings, **kwargs)
        self.supports_masking = True

    def build(self, input_shape: Any) -> None:
        width, inner = self.settings["width"], self.settings["inner_width"]
        self.query = self._dense("query", width, width)
        self.key = self._dense("key", width, width)
        self.value = self._dense("value", width, width)
        self.mixed = self._dense("mixed", width, width)
        self.attention_norm = self._norm("attention_norm")
        self.up = self._dense("up", width, inner, self.settings["activation"])
        self.down = self._dense("down", inner, width)
        self.mlp_norm = self._norm("mlp_norm")
        self.dropout = self._dropout()
        if self.settings["layer_scale"]:
            self.scales = self.add_weight((2, width), "ones", name="scales")

    def call(self, tokens: Tensor, mask: Tensor = None, training: bool = False) -> Tensor:
        width, heads = self.settings["width"], self.settings["heads"]
        length = ops.shape(tokens)[1]

        def by_head(rows: Tensor) -> Tensor:
            split = ops.reshape(rows, (-1, length, heads, width // heads))
            return ops.transpose(split, (0, 2, 1, 3))

        def attend(rows: Tensor) -> Tensor:
            query, key, value = (by_head(one(rows)) for one in (self.query, self.key, self.value))
            scores = ops.einsum("bhqd,bhkd->bhqk", query / math.sqrt(width // heads), key)
            if mask is not None:
                padding = ops.reshape(ops.cast(~mask, scores.dtype), (-1, 1, 1, length))
                scores -= 3e4 * padding  # which is within float16
            mixed = ops.transpose(ops.matmul(ops.softmax(scores), value), (0, 2, 1, 3))
            return self.mixed(ops.reshape(mixed, (-1, width)))

        # A row for each token: given three axes, TensorFlow takes a kernel's gradient per example.
        x = ops.reshape(tokens, (-1, width))
        branches = attend, lambda rows: self.down(self.up(rows))
        for at, norm in enumerate((self.attention_norm, self.mlp_norm)):
            y = branches[at](norm(x) if self.settings["norm_first"] else x)
            y = self.dropout(
                y * self.scales[at] if self.settings["layer_scale"] else y, training=training
            )
            x = x + y if self.settings["norm_first"] else norm(x + y)
        return ops.reshape(x, (-1, length, width))

    def compute_output_shape(self, input_shape: Any) -> Any:
        return input_shape


@keras.saving.register_keras_serializable(package="tfgda")
class PatchEmbedding(_Configured):
    """A class token, and a token for each whole patch. Settings: width and patch."""

    def build(self, input_shape: Any) -> None:
        patch, width = self.settings["patch"], self.settings["width"]
        self._grid = tuple(side // patch for side in input_shape[1:3])
        self.cls_token = self.add_weight((1, 1, width), "zeros", name="cls_token")
        count = 1 + math.prod(self._grid)
        self.positions = self.add_weight((count, width), "zeros", name="positions")
        self.projection = self._dense("projection", patch * patch * input_shape[3], width)

    def call(self, images: Tensor) -> Tensor:
        (rows, columns), patch, width = self._grid, self.settings["patch"], self.settings["width"]
        line = patch * images.shape[3]
        x = ops.reshape(images[:, : rows * patch, : columns * patch], (-1, patch, columns, line))
        x = self.projection(ops.reshape(ops.transpose(x, (0, 2, 1, 3)), (-1, patch * line)))
        x = ops.reshape(x, (-1, rows * columns, width))
        return ops.concatenate([ops.zeros_like(x[:, :1]) + self.cls_token, x], 1) + self.positions

    def compute_output_shape(self, input_shape: Any) -> Any:
        count = math.prod(side // self.settings["patch"] for side in input_shape[1:3])
        return input_shape[0], 1 + count, self.settings["width"]


@keras.saving.register_keras_serializable(package="tfgda")
class TextEmbedding(_Configured):
    """Embeds token ids, masks the padding, and carries the tokenizer into a saved model.

    Settings: width, vocabulary, positions, epsilon, dropout, and the arguments of the tokenizer.
    """

    @property
    def tokenizer(self) -> Tokenizer:
        return Tokenizer(**self.settings["tokenizer"])

    def build(self, input_shape: Any) -> None:
        width = self.settings["width"]
        self.words = self.add_weight((self.settings["vocabulary"], width), "zeros", name="words")
        count = self.settings["positions"]
        self.positions = self.add_weight((count, width), "zeros", name="positions")
        self.norm, self.dropout = self._norm("norm"), self._dropout()

    def call(self, ids: Tensor, training: bool = False) -> Tensor:
        width, length = self.settings["width"], ops.shape(ids)[1]
        x = ops.take(self.words, ops.cast(ids, "int32"), axis=0) + self.positions[:length]
        x = self.dropout(self.norm(ops.reshape(x, (-1, width))), training=training)
        return ops.reshape(x, (-1, length, width))

    def compute_mask(self, ids: Tensor, previous_mask: Tensor = None) -> Tensor:
        return ops.not_equal(ids, self.settings["tokenizer"]["padding"])

    def compute_output_shape(self, input_shape: Any) -> Any:
        return *input_shape, self.settings["width"]


def tokenizer_of(model: keras.Layer) -> Tokenizer | None:
    found = (x for x in keras_internals.all_layers(model) if isinstance(x, TextEmbedding))
    return next((layer.tokenizer for layer in found), None)
