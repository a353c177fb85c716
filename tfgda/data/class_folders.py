"""Reads a folder of images for each class."""

import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from tfgda.data import images
from tfgda.data.dataset import SPLITS, Dataset, Split
from tfgda.data.readers import is_idx_file
from tfgda.errors import InputError, some


def _folders(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if path.is_dir() and not images.is_hidden(path))


def holds_images(path: Path) -> bool:
    """Whether `path` is a folder for `load_images`, and not one of IDX files."""
    return path.is_dir() and not any(
        is_idx_file(file) and file.suffix.lower() not in images.SUFFIXES for file in path.iterdir()
    )


def load_images(folder: str | os.PathLike[str], size: int | Sequence[int]) -> Dataset:
    """Lists FOLDER/CLASS/*, or the same within FOLDER/train, FOLDER/val and FOLDER/test.

    Each split's `x` decodes images when it is indexed, and its `y` holds the folders' names.

    Args:
        folder: the path.
        size: the side, or the height and width, to which images are cropped and resized.
    """
    root = Path(folder).expanduser()
    if not root.is_dir():
        raise InputError(f"There is no folder {root}. Give one that holds a folder for each class.")
    # Unpacking an archive often leaves one more level.
    while len(inner := _folders(root)) == 1 and inner[0].name.lower() not in SPLITS:
        if not _folders(inner[0]):
            break
        root = inner[0]
    named = [path for path in inner if path.name.lower() in SPLITS]
    if not any(map(_folders, named)):
        named = []  # classes, such as "bus" and "train"
    parts: dict[str, Path] = {} if named else {"train": root}
    for path in named:
        if (twin := parts.setdefault(SPLITS[path.name.lower()], path)) != path:
            raise InputError(f"{root} has both {twin.name} and {path.name}. Keep one.")
    skipped = [path for path in inner if named and path not in named]
    splits = {split: _split(path, size, split == "train", skipped) for split, path in parts.items()}
    images.warn_of(skipped)
    return Dataset(**splits)


def _split(folder: Path, size: int | Sequence[int], training: bool, skipped: list[Path]) -> Split:
    found = {path: images.find(path, skipped) for path in _folders(folder)}
    if not any(found.values()):
        raise InputError(
            f"{folder} has no class folders with images. Put each image in a folder named for "
            f"its class, as in {folder / 'cat' / '1.jpg'}, or move this folder away."
        )
    if training and (empty := [str(path) for path, files in found.items() if not files]):
        raise InputError(
            f"No images in {some(empty)}, and a class needs some to learn from. Add JPEG, PNG, "
            "BMP, GIF, TIFF, WebP or AVIF files, or remove the folder."
        )
    skipped += [p for p in sorted(folder.iterdir()) if p.is_file() and not images.is_hidden(p)]
    paths = [file for files in found.values() for file in files]
    labels = np.repeat([path.name for path in found], [len(files) for files in found.values()])
    return Split(images.ImageFiles(paths, size), labels)
