"""Reads a folder of images for each class."""

import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from tfgda.data import images
from tfgda.data.dataset import SPLITS, Dataset, Split, split_named
from tfgda.data.readers import is_idx_file
from tfgda.errors import InputError, some


def _folders(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if path.is_dir() and not images.is_hidden(path))


def holds_images(path: Path) -> bool:
    """Whether `path` is a folder for `load_images`, and not one of IDX files."""
    if not path.is_dir():
        return False
    has_images = (images.find(folder, []) for folder in _folders(path))
    return not any(map(is_idx_file, path.iterdir())) or any(has_images)


def _unwrapped(folder: Path) -> Path:
    """Past the extra levels that unpacking an archive leaves."""
    inner = _folders(folder)
    wraps = len(inner) == 1 and _folders(inner[0])
    return _unwrapped(inner[0]) if wraps and not _is_lone_split(inner[0]) else folder


def _is_lone_split(folder: Path) -> bool:
    return folder.name.lower() in SPLITS and folder.name != folder.parent.name


def _split_folders(root: Path, skipped: list[Path]) -> dict[str, Path]:
    inner = _folders(root)
    named = {path: split for path in inner if (split := split_named(path.name))}
    # Otherwise they are classes, such as "bus" and "train".
    if not any(map(_folders, named)) and not (len(named) == len(inner) > 1):
        return {"train": root}
    parts: dict[str, Path] = {}
    for path, split in named.items():
        if (twin := parts.setdefault(split, path)) != path:
            raise InputError(f"{root} has both {twin.name} and {path.name} as {split}. Keep one.")
    skipped += [path for path in inner if path not in named]
    return {split: _unwrapped(path) for split, path in parts.items()}


def load_images(
    folder: str | os.PathLike[str],
    image_size: int | Sequence[int],
    pixel_range: Sequence[int] | None = None,
) -> Dataset:
    """Lists FOLDER/CLASS/*, or the same within FOLDER/train, FOLDER/val and FOLDER/test.

    Each split's `x` decodes images when it is indexed, and its `y` holds the folders' names.

    Args:
        folder: the path.
        image_size: the side, or the height and width, to which images are cropped and resized.
        pixel_range: the values that are black and white in 16-bit files. By default those of the
            depth that all these images need. For new images, give the training `x.pixel_range`.
    """
    root = Path(folder).expanduser()
    if not root.is_dir():
        raise InputError(f"There is no folder {root}. Give one that holds a folder for each class.")
    skipped: list[Path] = []
    parts = _split_folders(_unwrapped(root), skipped)
    splits = {
        split: _split(path, image_size, split == "train", skipped) for split, path in parts.items()
    }
    images.warn_of(skipped)
    if pixel_range is not None and not (len(pixel_range) == 2 and pixel_range[0] < pixel_range[1]):
        raise InputError(f"pixel_range must be like (0, 4095), got {pixel_range!r}.")
    found = images.find_range([p for one in splits.values() for p in one.x.paths], pixel_range)
    for split in splits.values():
        split.x.pixel_range = found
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
