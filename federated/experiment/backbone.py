"""A pretrained model to adapt across the clients, and the features of a frozen one."""

import dataclasses
import hashlib
import warnings
from typing import Any

import keras
import numpy as np

import tfgda
from federated.calibration import calibrate
from federated.data import sources, texts
from federated.data.rows import Rows
from tfgda import footprint
from tfgda.data.texts import Tokens
from tfgda.errors import InputError
from tfgda.layers.transformer import tokenizer_of
from tfgda.transfer import passes, preprocessing, recipe
from tfgda.transfer.halves import halves
from tfgda_settings import Federate, recipes

#: The last command's, for the next of a sweep.
_FEATURES: dict[Any, np.ndarray] = {}


def _digest(*arrays: np.ndarray) -> bytes:
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(np.ascontiguousarray(array).data)
    return digest.digest()


class Backbone:
    def __init__(self, options: Federate) -> None:
        assert options.backbone and options.method
        # Presets hold weights that only pretraining used, such as a mask token.
        warnings.filterwarnings("ignore", "Gradients do not exist")
        self.method = recipes.FEDERATED.recipe(options.method)
        # The simulation augments, and the saved model does not.
        self._options = dataclasses.replace(options, augmentation=False)
        self._tokens: Tokens | None = None
        self.pretrained = preprocessing.load_backbone(self._options)

    def reading_size(self) -> int | None:
        """The side at which image files are read. None for other data."""
        options = self._options
        if sources.reads_images(options.data, options.image_column, options.label_column):
            return max(preprocessing.reading_size(self.pretrained, options))
        return None

    @property
    def squashes(self) -> bool:
        return preprocessing.squashes(self.pretrained)

    def tokenized(self, rows: Rows) -> Rows:
        """With token ids in place of any texts."""
        if not texts.are_texts(rows.x):
            if tokenizer_of(self.pretrained):
                raise InputError("The backbone takes text. Give --text_column.")
            return rows
        numbers = np.arange(len(rows.y)) if rows.origin is None else rows.origin
        tokenizer = preprocessing.text_tokenizer(self.pretrained)
        self._tokens = tokenizer.tokens(rows.x, lambda at: f"row {numbers[at]}")
        return dataclasses.replace(rows, x=self._tokens[:])

    def adapt(self, x: np.ndarray, classes: int) -> tfgda.AdaptedModel:
        first = preprocessing.build(self.pretrained, x, self._options, preprocessing.extremes(x))
        cut = {
            "features": self._options.features,
            "preprocessing": first,
            "lora": self._options.lora,
        }
        return recipe.follow(self.method, self.pretrained, classes, "frozen", **cut)

    def calibrate(self, model: keras.Model, clients: Any, alone: bool) -> None:
        """Clients that train `alone` must not start from a head that all their labels made."""
        if self.method.normalize is True:
            set_head = self.method.head == recipes.CLASS_MEANS and not alone
            calibrate(model, clients, set_head=set_head)

    def inputs(self, rows: Rows) -> np.ndarray:
        """What the clients train on: their features if the backbone is frozen."""
        if rows.columns or rows.y.dtype.kind == "f":
            raise InputError(
                "--backbone is for classes of images, texts or arrays. Drop it for this data."
            )
        if not self.method.freeze:
            return rows.x
        model = self.adapt(rows.x, 2)
        cut = self._options.backbone, self._options.features, self._options.image_size
        key = _digest(rows.x, *model.backbone.get_weights()), rows.x.shape, cut
        if key not in _FEATURES:
            footprint.check_batch(model, (64, *rows.x.shape[1:]), training=False)
            print(f"Computing the features of {len(rows.y):,} examples", flush=True)
            _FEATURES.clear()
            _FEATURES[key] = passes.outputs(halves(model)[0], self._tokens or rows.x)
        return _FEATURES[key]
