"""Image files as an array whose rows are decoded when they are asked for."""

import concurrent.futures
import os
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from tfgda.errors import InputError, check_count, some

# Formats that Pillow decodes itself. Others, such as EPS, would start a program.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "AVIF")
SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".avif"),
    *(".ppm", ".pgm", ".pbm"),
)
_LARGEST_SIDE = 4096
_DAMAGED = (OSError, ValueError, SyntaxError, EOFError, Image.DecompressionBombError)


def _rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I"):  # 16 bits a pixel, which `convert` would clip to white
        image = Image.fromarray((np.asarray(image).clip(0, 65535) >> 8).astype("uint8"))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def read(path: str, size: tuple[int, int]) -> np.ndarray:
    """The upright image's largest central part of this shape, as RGB bytes of this size."""
    height, width = size
    with Image.open(path, formats=_FORMATS) as file:
        if file.format == "TIFF" and file.mode in ("I", "F"):
            raise ValueError("its 32-bit pixels have no known range")
        file.draft("RGB", (2 * max(size),) * 2)  # a large JPEG decodes faster at a fraction
        image = _rgb(ImageOps.exif_transpose(file))
    return np.asarray(ImageOps.fit(image, (width, height), Image.Resampling.BILINEAR))


def is_hidden(path: Path) -> bool:
    return path.name.startswith(".") or path.name == "__MACOSX"


def find(folder: Path, skipped: list[Path]) -> list[Path]:
    """The images in and below `folder`, in order. Other files are added to `skipped`."""
    images: list[Path] = []
    for path in sorted(folder.iterdir()):
        if is_hidden(path) or path.name.lower() in ("thumbs.db", "desktop.ini"):
            continue
        if path.is_dir():
            # A link to a folder above would never end, and a run's results are no data.
            loops = folder.resolve().is_relative_to(path.resolve())
            images += [] if loops or (path / "flags.txt").exists() else find(path, skipped)
        else:
            (images if path.suffix.lower() in SUFFIXES else skipped).append(path)
    return images


def warn_of(skipped: Sequence[Path]) -> None:
    if skipped:
        names = some([str(path) for path in skipped], 3)
        warnings.warn(f"Left out as no image of a known kind: {names}.", stacklevel=3)


class ImageFiles:
    """Acts as an array of bytes of shape (images, height, width, 3).

    Grey images become RGB, transparent ones are laid on white, and EXIF rotation is applied.
    """

    dtype = np.dtype("uint8")
    ndim = 4

    def __init__(self, paths: Sequence[str | os.PathLike[str]], size: int | Sequence[int]) -> None:
        sides = size if isinstance(size, Sequence) else (size, size)
        height, width = (check_count("The image size", side) for side in sides)
        if max(height, width) > _LARGEST_SIDE:
            raise InputError(f"The image size is limited to {_LARGEST_SIDE}. Use a smaller one.")
        self.paths = np.array([os.fspath(path) for path in paths], object)
        self.size = height, width
        self.shape = (len(self.paths), height, width, 3)

    def __len__(self) -> int:
        return len(self.paths)

    def subset(self, rows: Any) -> "ImageFiles":
        return ImageFiles(self.paths[rows], self.size)

    def __getitem__(self, rows: Any) -> np.ndarray:
        if isinstance(rows, int | np.integer):
            return self[[rows]][0]
        paths = self.paths[rows]
        batch = np.empty((len(paths), *self.shape[1:]), self.dtype)
        _for_each(paths, lambda row: batch.__setitem__(row, read(paths[row], self.size)))
        return batch

    def check(self) -> None:
        """Decodes every image, keeping none, so that a damaged one is found before training."""
        _for_each(self.paths, lambda row: read(self.paths[row], (1, 1)))


def _for_each(paths: np.ndarray, decode: Callable[[int], object]) -> None:
    def failures(rows: np.ndarray) -> list[str]:
        found = []
        for row in rows:
            try:
                decode(row)
            except _DAMAGED as error:
                unknown = isinstance(error, Image.UnidentifiedImageError)
                found.append(f"{paths[row]} ({'not an image' if unknown else error})")
        return found

    # Pillow releases the interpreter while it decodes.
    pieces = np.array_split(np.arange(len(paths)), 1 + len(paths) // 16)
    pool = concurrent.futures.ThreadPoolExecutor(min(len(pieces), os.cpu_count() or 1))
    try:
        damaged = [name for names in pool.map(failures, pieces) for name in names]
    finally:
        pool.shutdown(cancel_futures=True)
    if damaged:
        raise InputError(f"Cannot read {some(damaged)}. Replace or remove what is damaged.")
