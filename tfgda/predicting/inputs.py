"""New inputs, in the form in which a run's model was given its training data."""

import dataclasses
import math
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tfgda.data import images, pixels, readers
from tfgda.data.checks import check_numbers
from tfgda.data.texts import Tokens
from tfgda.errors import InputError
from tfgda.saving import Examples

_LUMINANCE = np.array([0.299, 0.587, 0.114], "float32")


@dataclasses.dataclass(frozen=True)
class Inputs:
    names: Sequence[Any]  # a file's path or a row's number
    read: Callable[[slice], np.ndarray] | Tokens
    labels: Any = None  # as the data has them
    carried: Mapping[str, np.ndarray] = dataclasses.field(default_factory=dict)  # its id columns
    cautions: np.ndarray | None = None  # for each row, how it is unlike the training rows


@dataclasses.dataclass(frozen=True)
class Images:
    """How image files are brought to the form of the training examples."""

    trained_on: Examples
    pixel_range: Sequence[int] | None
    squash: bool

    def reader(self, paths: Sequence[Path]) -> Callable[[slice], np.ndarray]:
        shape, scale = self.trained_on
        if len(shape) not in (2, 3) or shape[2:] not in ((), (1,), (3,)):
            raise InputError(
                f"The model was trained on examples of shape {shape}. Give an NPZ of such."
            )
        if scale == "other":
            raise InputError("The model was trained on rescaled arrays. Give an NPZ of such.")
        if None in shape:
            raise InputError(
                "The model takes images of any size. Give an NPZ of those that you want."
            )
        if scale is None:
            raise InputError(
                "The model does not say how its pixels were scaled. Give an NPZ of arrays like "
                "those it was trained on, or save it with a first layer such as Rescaling(1 / 255)."
            )
        found = images.find_range(paths, self.pixel_range)
        files = images.ImageFiles(paths, shape[:2], found, self.squash)

        def read(rows: slice) -> np.ndarray:
            x = files[rows] if shape[2:] == (3,) else (files[rows] @ _LUMINANCE).reshape(-1, *shape)
            return x / np.float32(255) if scale == "0 to 1" else x

        return read


def load(source: Any, how: Images, takes: Sequence[int | None]) -> Inputs:
    """`takes` is the shape of the model's input, in which None leaves a side free."""
    trained_on, pixel_range = how.trained_on, how.pixel_range
    if isinstance(source, str):
        path = Path(source)
        if source != "digits" and (path.is_dir() or path.suffix.lower() in images.SUFFIXES):
            return _of_files(path, how)
        x, y = readers.load_inputs(source), readers.load_labels(source)
    else:
        is_pair = isinstance(source, tuple) and len(source) == 2
        x, y = source if is_pair else (source, None)
        try:
            x, source = np.asarray(x), "the data"
        except ValueError as error:
            raise InputError("Give the data as an array, or as a tuple (x, y).") from error
        check_numbers(x, source)
        if not x.ndim or not x.size:
            raise InputError("The data holds no examples. Give a row for each.")
    x = x[None] if x.shape == trained_on.shape else x
    shape = x.shape[1:]
    if len(shape) != len(takes) or any(
        t not in (s, None) for s, t in zip(shape, takes, strict=True)
    ):
        # Only a flat row or an axis of length 1 can be reshaped without mixing up the values.
        long_axes = [tuple(n for n in s if n > 1) for s in (shape, trained_on.shape)]
        flat = min(map(len, long_axes)) == 1 and math.prod(shape) == math.prod(trained_on.shape)
        if not flat and long_axes[0] != long_axes[1]:
            raise InputError(
                f"The examples in {source} have shape {shape}, and the model was trained on "
                f"{trained_on.shape}. Give inputs like its training data."
            )
        x = x.reshape(-1, *trained_on.shape)
    if pixel_range and trained_on.scale == "0 to 255" and x.dtype.kind in "iu" and x.max() > 255:
        black, white = pixel_range
        return Inputs(
            range(len(x)), lambda rows: pixels.to_bytes(x[rows], False, (black, white)), y
        )
    x = trained_on.matched(x, source)
    return Inputs(range(len(x)), lambda rows: x[rows], y)


def _of_files(path: Path, how: Images) -> Inputs:
    skipped: list[Path] = []
    paths = images.find(path, skipped) if path.is_dir() else [path]
    read, root = how.reader(paths), path if path.is_dir() else path.parent
    if not paths:
        raise InputError(f"{path} holds no images. Give a folder of them, or an NPZ file.")
    images.warn_of(skipped)
    return Inputs([file.relative_to(root).as_posix() for file in paths], read)
