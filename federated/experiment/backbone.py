"""A pretrained model to adapt across the clients, and the features of a frozen one."""

import dataclasses
import hashlib
import warnings
from pathlib import Path
from typing import Any

import keras
import numpy as np

import tfgda
from federated.calibration import calibrate
from federated.data.rows import Rows
from tfgda import footprint
from tfgda.data import Batches, class_folders
from tfgda.errors import InputError
from tfgda.transfer import preprocessing, recipe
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
        self._pretrained = preprocessing.load_backbone(options.backbone, options.image_size)

    def reading_size(self) -> int | None:
        """The side at which image files are read. None for other data."""
        if self._options.data == "digits" or not class_folders.holds_images(
            Path(self._options.data)
        ):
            return None
        return max(preprocessing.reading_size(self._pretrained, self._options))

    def adapt(self, x: np.ndarray, classes: int) -> tfgda.AdaptedModel:
        first = preprocessing.build(self._pretrained, x, self._options, preprocessing.extremes(x))
        cut = {"features": self._options.features, "preprocessing": first}
        return recipe.follow(self.method, self._pretrained, classes, "frozen", **cut)

    def calibrate(self, model: keras.Model, clients: Any, alone: bool) -> None:
        """Clients that train `alone` must not start from a head that all their labels made."""
        if self.method.normalize is True:
            set_head = self.method.head == recipes.CLASS_MEANS and not alone
            calibrate(model, clients, set_head=set_head)

    def inputs(self, rows: Rows) -> np.ndarray:
        """What the clients train on: their features if the backbone is frozen."""
        if rows.columns or rows.y.dtype.kind == "f":
            raise InputError(
                "--backbone is for classes of images or arrays. Drop it for this data."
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
            _FEATURES[key] = halves(model)[0].predict(Batches(rows.x), verbose=0)
        return _FEATURES[key]
