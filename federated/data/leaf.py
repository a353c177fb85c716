"""Reads the JSON files of the LEAF benchmark (Caldas et al., 2018)."""

import json
import re
from pathlib import Path

import numpy as np

from federated.data.rows import Piece, Reading
from tfgda.data.checks import check_size
from tfgda.data.dataset import SPLITS, labels_of
from tfgda.errors import InputError, first_line


def _is_leafs(path: Path) -> bool:
    with path.open("rb") as file:
        return bool(re.match(rb'\s*{\s*"(users|num_samples|user_data)"', file.read(64)))


def find(root: Path) -> list[Path]:
    """The files that LEAF's scripts leave in a data set's folder or in its `data`, if any."""
    for top in (root, root / "data"):
        files = sorted(top.glob("*/*.json"))
        for names in (SPLITS, ["sampled_data"], ["all_data"]):
            found = [path for path in files if path.parent.name.lower() in names]
            if found and all(map(_is_leafs, found)):
                return found
    return []


def read(path: Path, split: str, how: Reading) -> list[Piece]:
    # As Python's lists, numbers take a few times their size as text.
    check_size(2 * path.stat().st_size, path)
    pieces = []
    try:
        for id_, own in json.loads(path.read_bytes())["user_data"].items():
            x, y = np.asarray(own["x"]), np.asarray(own["y"])
            if x.dtype == object:
                raise ValueError(f"the x of user {id_} holds null")
            if len(x) != len(y):
                raise ValueError(f"user {id_} has {len(x)} x and {len(y)} y")
            x = x.astype("float32") if x.dtype.kind in "biuf" else x
            x = x.reshape(-1, 28, 28) if x.shape[1:] == (28 * 28,) else x  # FEMNIST's images
            y = labels_of(y, f"y of user {id_} in {path}", how.task) if len(y) else y
            pieces.append(Piece(split, id_, x, y))
    except InputError:
        raise
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(
            f"{path} cannot be read as LEAF's JSON ({first_line(error)}). It needs "
            '{"user_data": {ID: {"x": [...], "y": [...]}}}, with rows of one length.'
        ) from error
    return pieces
