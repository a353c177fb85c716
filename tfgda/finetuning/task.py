"""What all runs of a command share: the pretrained model and the data."""

import dataclasses
import math
from pathlib import Path
from typing import Any

import keras
import numpy as np
import psutil

import tfgda
from tfgda import footprint, runs, saving
from tfgda.data import Dataset, Split, class_folders, held_out, in_memory, readers
from tfgda.data.images import ImageFiles
from tfgda.errors import InputError
from tfgda.transfer import preprocessing
from tfgda_settings import Finetune

_CURVE_ROWS = 1000
_SAMPLE_ROWS = 128
_MOST_BYTES_KEPT = 2e9
_SOURCE_DIGITS = 5


def _digits_demonstration() -> tuple[keras.Model, Dataset, Split]:
    """A network trained on the first digits, the other digits, and a test set of the first."""
    digits = tfgda.data.load("digits").train
    assert digits is not None
    source = held_out.take(digits, np.flatnonzero(digits.y < _SOURCE_DIGITS))
    held = held_out.draw(source.y, 0.2)
    print(f"Pretraining a small network on the digits 0 to {_SOURCE_DIGITS - 1}", flush=True)
    keras.utils.set_random_seed(0)
    model = tfgda.models.mlp((64,), _SOURCE_DIGITS, tfgda.models.standardization(source.x[~held]))
    model.compile("adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    batches = tfgda.data.StratifiedBatches(source.x[~held], source.y[~held], steps=300)
    model.fit(batches, shuffle=False, verbose=0)
    target = held_out.take(digits, np.flatnonzero(digits.y >= _SOURCE_DIGITS))
    return model, Dataset(target), held_out.take(source, np.flatnonzero(held))


def _at_most(split: Split, count: int) -> Split:
    if len(split.y) <= count:
        return split
    return held_out.take(split, np.random.default_rng(0).permutation(len(split.y))[:count])


def _decoded(split: Split) -> Split:
    """Images that fit in memory are decoded once. Either way a damaged one is found now."""
    if not isinstance(split.x, ImageFiles):
        return split
    if math.prod(split.x.shape) <= min(_MOST_BYTES_KEPT, psutil.virtual_memory().total / 16):
        return Split(split.x[:], split.y)
    print(f"Checking {len(split.y):,} images, which will be read from disk as needed", flush=True)
    split.x.check()
    return split


class Task:
    def __init__(self, options: Finetune) -> None:
        self._options = options
        self.source: Split | None = None
        self.pixel_range = options.default.kept("pixel_range")
        if options.backbone is None:
            self.pretrained, data, self.source = _digits_demonstration()
        else:
            self.pretrained = preprocessing.load_backbone(options.backbone, options.image_size)
            data = self._read(options.data)
        test_data = self._read(options.test_data) if options.test_data else None
        splits = held_out.splits_of(data, test_data, options.data)
        #: The lowest and the highest value of the training data.
        self.extremes = preprocessing.extremes(splits.train.x)
        self._check_footprint(splits.train.x)
        train, validation, test = map(_decoded, (splits.train, splits.validation, splits.test))
        test = self._on_training_scale(test, train, "the test data")
        self.splits = dataclasses.replace(splits, train=train, validation=validation, test=test)
        #: The curves are measured many times, so on part of a large test set.
        self.curve_test = _at_most(self.splits.test, _CURVE_ROWS)
        sample = _at_most(self.splits.train, _SAMPLE_ROWS)
        self.sample = Split(sample.x[:], sample.y)
        if options.source_data:
            source = self._source_task(options.source_data)
            self.source = self._on_training_scale(source, train, "--source_data")
        backbone = options.backbone
        if backbone and backbone.endswith(".keras") and (earlier := saving.examples(backbone)):
            earlier.matched(self.sample.x, "--data", convert=False)

    @property
    def is_slow(self) -> bool:
        """Whether a CPU has large images to train on."""
        sides = self.sample.x.shape[1:3]
        return len(sides) == 2 and min(sides) > 128 and runs.device()["device"] == "CPU"

    def _on_training_scale(self, split: Split, train: Split, name: str) -> Split:
        if isinstance(split.x, ImageFiles):  # too many to hold, and bytes as the training files are
            return split
        own = saving.Examples.of(
            train.x[:_SAMPLE_ROWS] if isinstance(train.x, ImageFiles) else train.x
        )
        return Split(own.matched(split.x, name), split.y)

    def _read(self, source: str) -> Dataset:
        if source != "digits" and class_folders.holds_images(Path(source)):
            size = preprocessing.reading_size(self.pretrained, self._options)
            data = tfgda.data.load_images(source, size, self.pixel_range)
            found = next(filter(None, data)).x.pixel_range
            self.pixel_range = self._options.default.derived("pixel_range", found and list(found))
            return data
        data = in_memory.load(source)
        if readers.is_emnist(source) and not self._options.default("upright_emnist", True):
            return Dataset(*(one and one._replace(x=one.x.swapaxes(1, 2)) for one in data))
        return data

    def _check_footprint(self, x: Any) -> None:
        one = np.zeros((1, *x.shape[1:]), x.dtype)
        first = preprocessing.build(self.pretrained, one, self._options, self.extremes)
        batch = min(self._options.batch_size, len(x))
        footprint.check_batch(
            self.pretrained, (batch, *first.compute_output_shape(one.shape)[1:]), training=True
        )

    def _source_task(self, path: str) -> Split:
        data = self._read(path)
        split = data.test or data.validation or data.train
        assert split is not None
        if split.x.shape[1:] != self.sample.x.shape[1:]:
            raise InputError(
                f"--source_data has examples of shape {split.x.shape[1:]} and --data of "
                f"{self.sample.x.shape[1:]}. Store both alike."
            )
        outputs = self.pretrained.outputs[0].shape[-1]
        labels = split.y.astype(str)
        if not np.char.isdecimal(labels).all() or labels.astype(int).max() >= outputs:
            raise InputError(
                f"The classes of --source_data must be numbers of the backbone's outputs, 0 to "
                f"{outputs - 1}. Name its labels or folders so."
            )
        return _decoded(_at_most(Split(split.x, labels.astype("int32")), _CURVE_ROWS))
