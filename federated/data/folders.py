"""What a folder holds, and which client and split each of its files belongs to."""

import collections
import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

from federated.data.rows import Piece, Reading, pieces_of
from tfgda.data import class_folders, images
from tfgda.data.checks import check_size
from tfgda.data.dataset import SPLITS
from tfgda.errors import InputError, check_choice

_SPLIT_IN_NAME = re.compile(
    "^({0})[_.-]|[_.-]({0})(?:[_-]?(?:set|data))?$".format("|".join(SPLITS)), re.I
)


class Entry(NamedTuple):
    path: Path
    split: str | None
    names: tuple[str, ...]  # of the folders above it and of itself, without the split's


def stem(path: Path) -> str:
    return Path(path.name[: -len(".gz")] if path.suffix.lower() == ".gz" else path.name).stem


def entries(root: Path, paths: list[Path], *, are_images: bool = False) -> list[Entry]:
    found = []
    for path in paths:
        names = [*path.relative_to(root).parts[:-1], stem(path)]
        # An image's own folder is its class, which may well be "train".
        candidates = names[:-2] if are_images else names
        split = next((name for name in candidates if name.lower() in SPLITS), None)
        if split:
            names.remove(split)
        elif not are_images and (match := _SPLIT_IN_NAME.search(names[-1])):
            split, names[-1] = match[1] or match[2], _SPLIT_IN_NAME.sub("", names[-1], 1)
        found.append(Entry(path, split and SPLITS[split.lower()], tuple(names)))
    # Past the extra levels that unpacking an archive leaves.
    while min(len(e.names) for e in found) > 1 + are_images and (
        len({entry.names[0] for entry in found}) == 1
    ):
        found = [entry._replace(names=entry.names[1:]) for entry in found]
    return found


def _are_clients(root: Path, found: list[Entry], how: Reading) -> bool:
    nested = all(len(entry.names) > 2 for entry in found)
    if how.folders is not None:
        if check_choice("folders", how.folders, ("classes", "clients")) == "clients" and not nested:
            loose = next(entry.path for entry in found if len(entry.names) <= 2)
            raise InputError(f"{loose} is not at CLIENT/CLASS/IMAGE. Move it there.")
        return how.folders == "clients"
    pairs = {(e.names[0], e.names[1].casefold()) for e in found if len(e.names) > 2}
    shared = max(collections.Counter(inner for _, inner in pairs).values(), default=0) > 1
    if nested != shared:
        raise InputError(
            f"The folders in {root} may be clients that hold a folder for each class, or classes "
            "that hold subfolders. Set folders to clients or classes."
        )
    return nested


def read_images(root: Path, paths: list[Path], skipped: list[Path], how: Reading) -> list[Piece]:
    """ROOT/CLIENT/CLASS/*, or ROOT/CLASS/* as pieces that have no client."""
    size, found = how.image_size or how.usual_image_size, entries(root, paths, are_images=True)
    check_size(3 * size**2 * len(paths), root)
    if not _are_clients(root, found, how):
        pieces = pieces_of(class_folders.load_images(root, size, how.pixel_range))
        for one in pieces:
            one.x.squash = how.squash
        return [one._replace(x=one.x[:], pixel_range=one.x.pixel_range) for one in pieces]
    images.warn_of(skipped)
    spellings: dict[str, str] = {}
    y = np.array([spellings.setdefault(e.names[1].casefold(), e.names[1]) for e in found])
    scale = images.find_range(paths, how.pixel_range)
    x, owners = images.ImageFiles(paths, size, scale, how.squash)[:], collections.defaultdict(list)
    for row, entry in enumerate(found):
        owners[entry.split or "train", entry.names[0]].append(row)
    return [Piece(*owner, x[rows], y[rows], scale) for owner, rows in owners.items()]
