"""Image files as an array whose rows are decoded when they are asked for."""

import concurrent.futures
import contextlib
import math
import os
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps, ImageSequence

from tfgda.data import pixels
from tfgda.errors import InputError, check_count, some

# Formats that Pillow decodes itself. Others, such as EPS, would start a program.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "AVIF")
SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".avif"),
    *(".ppm", ".pgm", ".pbm"),
)
_MAY_BE_DEEP = (".png", ".tif", ".tiff", ".pgm")
_LARGEST_SIDE = 4096
_DAMAGED = (OSError, ValueError, SyntaxError, EOFError, Image.DecompressionBombError)


@contextlib.contextmanager
def _opened(path: str) -> Iterator[Any]:
    with Image.open(path, formats=_FORMATS) as file:
        if file.format == "TIFF" and getattr(file, "n_frames", 1) > 1:
            # Smaller pages are previews.
            areas = [math.prod(page.size) for page in ImageSequence.Iterator(file)]
            if (count := areas.count(max(areas))) > 1:
                raise ValueError(f"it is a stack of {count} pages; save each as a file of its own")
            file.seek(areas.index(max(areas)))
        yield file


def read(
    path: str, size: tuple[int, int], pixel_range: pixels.Range | None, squash: bool = False
) -> np.ndarray:
    """The upright image as RGB bytes of this size: its middle, or with `squash` all of it."""
    height, width = size
    with _opened(path) as file:
        if pixels.is_deep(file):
            values, inverted = pixels.values_of(file)
            own = pixel_range or pixels.range_of(*pixels.extremes(values))
            image = Image.fromarray(pixels.to_bytes(values, inverted, own))
            if file.mode == "RGBA":
                image.putalpha(ImageOps.exif_transpose(file).getchannel("A"))
        else:
            pixels.check_top_bytes(file)
            file.draft("RGB", (2 * max(size),) * 2)  # a large JPEG decodes faster at a fraction
            image = ImageOps.exif_transpose(file)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    fit: Any = Image.Image.resize if squash else ImageOps.fit
    return np.asarray(fit(image.convert("RGB"), (width, height), Image.Resampling.BILINEAR))


def find_range(paths: Sequence[Any], known: Sequence[int] | None = None) -> pixels.Range | None:
    """That of all 16-bit images among the `paths`, or None. They must lie near any `known` one."""
    deep = np.array([os.fspath(p) for p in paths if Path(p).suffix.lower() in _MAY_BE_DEEP], object)
    found: dict[str, pixels.Range] = {}

    def look(row: int) -> None:
        # Damage is reported when the images are read, all at once.
        with contextlib.suppress(*_DAMAGED), _opened(deep[row]) as file:
            if pixels.is_deep(file):
                found[deep[row]] = pixels.extremes(pixels.values_of(file)[0])

    _for_each(deep, look)
    if known is None:
        lows, highs = zip(*found.values(), strict=True) if found else ((), ())
        return pixels.range_of(min(lows), max(highs)) if found else None
    black, white = known
    for path, (low, high) in sorted(found.items()):
        if low < 2 * black - white or high > 2 * white - black:
            raise InputError(
                f"The pixels of {path} run from {low:,} to {high:,}, and those of the training "
                f"images from {black:,} to {white:,}. Export both alike."
            )
    return black, white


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

    Attributes:
        pixel_range: the values that are black and white in all 16-bit files, if there are any.
        squash: whether images are stretched to the size's shape, and not cropped to it.
    """

    dtype = np.dtype("uint8")
    ndim = 4

    def __init__(
        self,
        paths: Sequence[str | os.PathLike[str]],
        size: int | Sequence[int],
        pixel_range: pixels.Range | None = None,
        squash: bool = False,
    ) -> None:
        sides = size if isinstance(size, Sequence) else (size, size)
        height, width = (check_count("The image size", side) for side in sides)
        if max(height, width) > _LARGEST_SIDE:
            raise InputError(f"The image size is limited to {_LARGEST_SIDE}. Use a smaller one.")
        self.paths = np.array([os.fspath(path) for path in paths], object)
        self.size, self.pixel_range, self.squash = (height, width), pixel_range, squash
        self.shape = (len(self.paths), height, width, 3)

    def __len__(self) -> int:
        return len(self.paths)

    def subset(self, rows: Any) -> "ImageFiles":
        return ImageFiles(self.paths[rows], self.size, self.pixel_range, self.squash)

    def __getitem__(self, rows: Any) -> np.ndarray:
        if isinstance(rows, int | np.integer):
            return self[[rows]][0]
        paths = self.paths[rows]
        batch = np.empty((len(paths), *self.shape[1:]), self.dtype)
        how = self.size, self.pixel_range, self.squash
        _for_each(paths, lambda row: batch.__setitem__(row, read(paths[row], *how)))
        return batch

    def check(self) -> None:
        """Decodes every image, keeping none, so that a damaged one is found before training."""
        _for_each(self.paths, lambda row: read(self.paths[row], (1, 1), self.pixel_range))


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
        raise InputError(f"Cannot read {some(damaged)}. Replace or remove those files.")
