"""Readers for the digits, NPZ files and folders of IDX files."""

import contextlib
import gzip
import math
import os
import struct
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from tfgda.data import keras_datasets
from tfgda.data.checks import check_numbers, check_size
from tfgda.data.dataset import Dataset, Split, assemble, find_inputs, find_parts
from tfgda.errors import InputError

_IDX_DTYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
_DAMAGED = (OSError, EOFError, ValueError, struct.error, zipfile.BadZipFile, zlib.error)


def load(source: str | os.PathLike[str], *, regression: bool = False) -> Dataset:
    """Reads an NPZ file, a folder of IDX files, "digits" or a name from `keras.datasets`.

    With `regression`, the labels of an NPZ file are quantities and not classes.

    >>> load("digits").train.x.shape
    (1797, 64)
    """
    return load_for(source, "regression" if regression else None)


def load_for(source: str | os.PathLike[str], task: str | None) -> Dataset:
    path = Path(source).expanduser()
    if source == "digits":
        return _digits()
    if path.exists():
        return _idx_folder(path) if path.is_dir() else _npz(path, task)
    if source in keras_datasets.NAMES:
        return keras_datasets.load(str(source))
    raise InputError(
        f"There is no {path}. Give an NPZ file, a folder of IDX files, digits or one of "
        f"{', '.join(keras_datasets.NAMES)}."
    )


def _digits() -> Dataset:
    from sklearn.datasets import load_digits  # takes a second to import

    x, y = load_digits(return_X_y=True)
    return Dataset(Split(x.astype("uint8"), y.astype("int64")))


def load_inputs(source: str) -> np.ndarray:
    """Inputs that need no labels: "digits", an NPY file, or an NPZ file's inputs or test inputs."""
    path = Path(source)
    if source == "digits":
        return _digits().train.x  # type: ignore[union-attr]
    with _opened(path) as file:
        x = file if isinstance(file, np.ndarray) else file[find_inputs(file.files, source)]
    check_numbers(x, source)
    if not x.ndim or not x.size:
        raise InputError(f"{source} holds no examples. Give a row for each.")
    return x


def load_labels(source: str) -> np.ndarray | None:
    """Those of what `load_inputs` gives, as they are stored, if the source has them."""
    if source == "digits":
        return _digits().train.y  # type: ignore[union-attr]
    with _opened(Path(source)) as file, contextlib.suppress(InputError):
        if not isinstance(file, np.ndarray):
            inputs, parts = find_inputs(file.files, source), find_parts(file.files, source)
            (split,) = (split for (split, _), name in parts.items() if name == inputs)
            return file[parts[split, "y"]]
    return None


def _npz(path: Path, task: str | None) -> Dataset:
    with _opened(path) as file:
        if isinstance(file, np.ndarray):
            raise InputError(f"{path} holds one array. Save inputs and labels with numpy.savez.")
        parts = find_parts(file.files, str(path))
        arrays = {name: np.asarray(file[name]) for name in parts.values()}
    return assemble(parts, arrays, str(path), task)


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[Any]:
    """What `numpy.load` gives. Errors in reading it, too, become the user's."""
    try:
        if path.suffix.lower() == ".npy":
            yield np.load(path, mmap_mode="r", allow_pickle=False)
            return
        with zipfile.ZipFile(path) as archive:
            check_size(sum(member.file_size for member in archive.infolist()), path)
        with np.load(path, allow_pickle=False) as file:
            yield file
    except InputError:
        raise
    except _DAMAGED as error:
        if "allow_pickle" in str(error):
            raise InputError(
                f"{path} holds Python objects, which are unsafe to load. Save arrays of numbers "
                "or text, such as labels.astype(str)."
            ) from error
        raise InputError(
            f"{path} cannot be read as an NPZ file ({error}). Save the data with numpy.savez, "
            "or give the folder of your IDX files."
        ) from error


def is_idx_file(path: Path) -> bool:
    name = path.name.lower()
    return ("idx" in name or "ubyte" in name) and not name.startswith(".") and path.is_file()


def _idx_folder(folder: Path) -> Dataset:
    files: dict[str, Path] = {}
    # Sorted, so that an unpacked file is taken in place of its gzipped twin.
    for path in sorted(folder.iterdir()):
        name = path.name.lower().removesuffix(".gz")
        if is_idx_file(path):
            files.setdefault(name.replace(".", "-"), path)
    if not files:
        raise InputError(
            f"{folder} has no IDX files. Give the folder that holds train-images-idx3-ubyte(.gz) "
            "and its like, or an NPZ file. In Python, load_images reads folders of images."
        )
    parts = find_parts(files, str(folder))
    arrays = {name: _idx(files[name]) for name in parts.values()}
    for name, array in arrays.items() if is_emnist(folder) else ():
        arrays[name] = np.ascontiguousarray(array.swapaxes(1, 2)) if array.ndim == 3 else array
    return assemble(parts, arrays, str(folder), None)


def is_emnist(source: str | os.PathLike[str]) -> bool:
    """Its IDX files hold each image column by column, unlike MNIST's."""
    files = Path(source).iterdir() if Path(source).is_dir() else ()
    return any(is_idx_file(path) and path.name.lower().startswith("emnist") for path in files)


def _idx(path: Path) -> np.ndarray:
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            zeros, code, rank = struct.unpack(">HBB", file.read(4))
            if zeros or code not in _IDX_DTYPES:
                raise ValueError("it does not start like one")
            shape, dtype = (
                struct.unpack(f">{rank}I", file.read(4 * rank)),
                np.dtype(_IDX_DTYPES[code]),
            )
            size = math.prod(shape) * dtype.itemsize
            check_size(size, path)
            data = file.read(size + 1)
        if len(data) != size:
            raise ValueError(f"its header promises {size:,} bytes of data, which it does not have")
    except InputError:
        raise
    except _DAMAGED as error:
        raise InputError(f"{path} cannot be read as an IDX file: {error}. Get it again.") from error
    return np.frombuffer(data, dtype).reshape(shape).astype(dtype.newbyteorder("="), copy=False)
