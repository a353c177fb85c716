"""What all runs of a command share: the pretrained model and the data."""

import dataclasses
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras
import numpy as np
import psutil

import tfgda
from tfgda import footprint, runs, saving
from tfgda.data import Dataset, Split, class_folders, held_out, images, in_memory, readers
from tfgda.data.images import ImageFiles
from tfgda.errors import InputError
from tfgda.finetuning import sizing
from tfgda.finetuning.features import Features
from tfgda.finetuning.targets import Targets
from tfgda.layers.transformer import tokenizer_of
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
    """Its `options` have the image size that was chosen for the time at hand."""

    def __init__(self, options: Finetune) -> None:
        self.options = options
        if size := options.default.kept("fitting_image_size"):
            self._take_size(size)
        self.source: Split | None = None
        self.listed_files: list[Path] = []
        #: Of the validation and the training examples, once a trial has computed them.
        self.features: tuple[Features, Features] | None = None
        self.pixel_range = options.default.kept("pixel_range")
        if options.backbone is None:
            self.pretrained, data, self.source = _digits_demonstration()
            splits, names = held_out.splits_of(data, None, options.data), list[str]()
        else:
            self.pretrained = preprocessing.load_backbone(self.options)
            splits, names = self._listed() if options.is_listed else self._of_folders_or_arrays()
        parts: tuple[Split, ...] = splits.train, splits.validation, splits.test
        if size := sizing.choose(self.options, self.pretrained, parts):
            self._take_size(size)
            self.pretrained = preprocessing.load_backbone(self.options)
            parts = tuple(
                Split(self._images(one.x.paths), one.y) if isinstance(one.x, ImageFiles) else one
                for one in parts
            )
        #: The lowest and the highest value of the training data.
        self.extremes = (0, 0) if self.has_texts else preprocessing.extremes(parts[0].x)
        self._check_footprint(parts[0].x)
        self.targets = self._targets(parts[0].y, splits.class_names or names)
        train, validation, test = (self._standardized(_decoded(one)) for one in parts)
        test = self._on_training_scale(test, train, "the test data")
        self.splits = dataclasses.replace(splits, train=train, validation=validation, test=test)
        #: The curves are measured many times, so on part of a large test set.
        self.curve_test = held_out.at_most(self.splits.test, _CURVE_ROWS)
        sample = held_out.at_most(self.splits.train, _SAMPLE_ROWS)
        self.sample = Split(sample.x[:], sample.y)
        if options.source_data:
            source = self._source_task(options.source_data)
            self.source = self._on_training_scale(source, train, "--source_data")
        backbone = options.backbone
        if backbone and backbone.endswith(".keras") and (earlier := saving.examples(backbone)):
            earlier.matched(self.sample.x, "--data", convert=False)

    def _take_size(self, size: int) -> None:
        size = self.options.default.derived("fitting_image_size", size)
        self.options = dataclasses.replace(self.options, image_size=size)

    @property
    def has_texts(self) -> bool:
        return bool(self.options.text_column)

    @property
    def is_slow(self) -> bool:
        """Whether a CPU has large images to train on."""
        sides = self.sample.x.shape[1:3]
        return len(sides) == 2 and min(sides) > 128 and runs.device()["device"] == "CPU"

    def _listed(self) -> tuple[held_out.Splits, list[str]]:
        from tfgda.finetuning import tables  # pandas is slow to import

        def examples(found: list[Any], place: Callable[[int], str]) -> Any:
            if self.has_texts:
                return preprocessing.text_tokenizer(self.pretrained).tokens(found, place)
            self.listed_files = found
            self._note_range(images.find_range(found, self.pixel_range))
            return self._images(found)

        listed = tables.read(self.options, examples)
        splits = held_out.splits_of(
            self._as_columns(listed.data), None, self.options.data, listed.groups
        )
        splits.origin["table_rows"] = listed.origin
        return splits, listed.names

    def _of_folders_or_arrays(self) -> tuple[held_out.Splits, list[str]]:
        if tokenizer_of(self.pretrained):
            raise InputError("The backbone takes text. Give a table and its --text_column.")
        options = self.options
        data = self._as_columns(self._read(options.data, options.task))
        test = options.test_data and self._as_columns(self._read(options.test_data, options.task))
        splits = held_out.splits_of(data, test or None, options.data)
        is_multilabel = options.task == "multilabel"
        return splits, list(map(str, range(splits.train.y.shape[-1]))) if is_multilabel else []

    @staticmethod
    def _as_columns(data: Dataset) -> Dataset:
        """Quantities get a second axis, which tells them from classes."""
        return Dataset(
            *(
                one._replace(y=one.y.reshape(len(one.y), -1))
                if one and one.y.dtype.kind == "f"
                else one
                for one in data
            )
        )

    def _targets(self, y: np.ndarray, names: list[str]) -> Targets:
        if self.options.balanced and y.ndim > 1:
            raise InputError("--balanced is for one class in each example. Drop it.")
        if y.ndim == 1:
            weights = 1 / np.bincount(y) if self.options.balanced else None
            return Targets("multiclass", names, class_weights=weights)
        if names:
            return Targets("multilabel", names)
        return Targets("regression", [], float(y.mean()), float(y.std()) or 1.0)

    def _standardized(self, split: Split) -> Split:
        own = self.targets
        if own.task != "regression":
            return split
        return Split(split.x, ((split.y - own.mean) / own.scale).astype("float32"))

    def _on_training_scale(self, split: Split, train: Split, name: str) -> Split:
        if not isinstance(split.x, np.ndarray):  # texts, or bytes as the training files are
            return split
        own = saving.Examples.of(
            train.x[:_SAMPLE_ROWS] if isinstance(train.x, ImageFiles) else train.x
        )
        return Split(own.matched(split.x, name), split.y)

    def _images(self, paths: Any) -> ImageFiles:
        size = preprocessing.reading_size(self.pretrained, self.options)
        return ImageFiles(paths, size, self.pixel_range, preprocessing.squashes(self.pretrained))

    def _note_range(self, found: Any) -> None:
        self.pixel_range = self.options.default.derived("pixel_range", found and list(found))

    def _read(self, source: str, task: str | None = None) -> Dataset:
        if source != "digits" and class_folders.holds_images(Path(source)):
            if task not in (None, "classification"):
                raise InputError(
                    f"Folders give classes. For --task={task}, list the images in a table, and "
                    "give --image_column and --label_column."
                )
            size = preprocessing.reading_size(self.pretrained, self.options)
            data = tfgda.data.load_images(source, size, self.pixel_range)
            self._note_range(next(filter(None, data)).x.pixel_range)
            return Dataset(*(one and Split(self._images(one.x.paths), one.y) for one in data))
        data = in_memory.load(source, task)
        if readers.is_emnist(source) and not self.options.default("upright_emnist", True):
            return Dataset(*(one and one._replace(x=one.x.swapaxes(1, 2)) for one in data))
        return data

    def _check_footprint(self, x: Any) -> None:
        shape = (int(x.lengths.max()),) if self.has_texts else x.shape[1:]
        one = np.zeros((1, *shape), x.dtype)
        first = preprocessing.build(self.pretrained, one, self.options, self.extremes)
        batch = min(self.options.batch_size, len(x))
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
        return _decoded(held_out.at_most(Split(split.x, labels.astype("int32")), _CURVE_ROWS))
