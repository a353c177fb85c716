"""Pixels of more than 8 bits. Scanners fill only part of that range, so a data set has its own."""

import sys
from typing import Any

import numpy as np
from PIL import Image, ImageOps

#: The values that become black and white.
Range = tuple[int, int]
_FULL, _PADDING = 2**16 - 1, -(2**15)
_WHITES = (*(2**bits - 1 for bits in range(8, 15)), _FULL)
_BITS, _PHOTOMETRIC, _WHITE_IS_ZERO = 258, 262, 0  # TIFF's tags
_SWAPPED = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}


def extremes(values: np.ndarray) -> Range:
    """Without padding, burned-in text and a few hot pixels, which would darken all the others."""
    sample = values[:: min(len(values), 1 + values.size // 2**24)].ravel()
    sample = sample[(sample != _FULL) & (sample != _PADDING)]
    if not sample.size:
        return 0, 0
    few = min(2 + sample.size // 10_000, (sample.size - 1) // 2)
    low, high = map(int, np.partition(sample, [few, -1 - few])[[few, -1 - few]])
    if reach := (high - low) / 2:
        sample = sample[(low - reach <= sample) & (sample <= high + reach)]
    return int(sample.min()), int(sample.max())


def range_of(low: float, high: float) -> Range:
    """From 0 to the top of the depth that holds these, unless they are signed or a narrow band."""
    white = next((white for white in _WHITES if high <= white), None)
    if low < 0 or white is None or (white > _WHITES[0] and 0 < high - low < white / 4):
        return int(np.floor(low)), max(int(np.ceil(high)), int(low) + 1)
    return 0, white


def _layout(tile: Any) -> str:
    return str(tile.args[0] if isinstance(tile.args, tuple) else tile.args)


def _is_deep_colour(file: Any) -> bool:
    deep = "RGB;16", "RGBA;16", "RGBX;16"
    return bool(file.tile) and _layout(file.tile[0]).startswith(deep)


def is_deep(file: Any) -> bool:
    """Of an image that is opened and not yet decoded."""
    if file.mode == "F" or (file.format == "TIFF" and max(file.tag_v2.get(_BITS, [1])) > 16):
        raise ValueError("its 32-bit pixels have no known range; save it with 16")
    return file.mode.startswith("I") or _is_deep_colour(file)


def check_top_bytes(file: Any) -> None:
    """Of some 16-bit layouts Pillow keeps only the high byte, which is dark in a 12-bit scan."""
    arguments = file.tile[0].args if file.tile else ""
    is_cut = {
        "PNG": arguments == "LA;16B",
        "TIFF": file.format == "TIFF" and max(file.tag_v2.get(_BITS, [1])) == 16,
        "PPM": isinstance(arguments, tuple) and arguments[-1] == _FULL,
    }.get(file.format)
    if is_cut and (file.format == "TIFF" or np.asarray(file.convert("RGB")).max() < 64):
        raise ValueError("its 16-bit channels cannot be read in full; save it as grey or RGB PNG")


def _low_bytes(file: Any) -> np.ndarray:
    """Pillow keeps a colour's high byte. Told the other byte order, it keeps the low one."""
    with Image.open(file.filename, formats=[file.format]) as again:
        again.seek(file.tell())
        for index, tile in enumerate(again.tile):
            layout = _layout(tile)[:-1] + _SWAPPED[_layout(tile)[-1]]
            args = (layout, *tile.args[1:]) if isinstance(tile.args, tuple) else layout
            again.tile[index] = tile._replace(args=args)
        return np.asarray(ImageOps.exif_transpose(again))


def values_of(file: Any) -> tuple[np.ndarray, bool]:
    """A deep image's upright values, and whether the highest of them is black."""
    colour = _is_deep_colour(file)
    inverted = file.format == "TIFF" and file.tag_v2.get(_PHOTOMETRIC) == _WHITE_IS_ZERO
    values = np.asarray(ImageOps.exif_transpose(file)).astype("int32")
    if colour:
        values = (values << 8 | _low_bytes(file))[..., :3]
    # Such a file counts down either from its scanner's white or from that of 16 bits.
    if inverted and extremes(values)[1] > _WHITES[-2]:
        return _FULL - values, False
    return values, inverted


def to_bytes(values: np.ndarray, inverted: bool, within: Range) -> np.ndarray:
    black, white = within
    greys = np.clip((values - float(black)) * (256 / (white - black + 1)), 0, 255).astype("uint8")
    return 255 - greys if inverted else greys
