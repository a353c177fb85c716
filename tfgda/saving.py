"""`.keras` files that know the names of their classes. Stock Keras loads them too."""

import json
import os
import zipfile
from collections.abc import Sequence

import keras

from tfgda.errors import InputError

_MEMBER = "tfgda.json"
_FORMAT_VERSION = 1


def save_model(
    model: keras.Model, path: str | os.PathLike[str], class_names: Sequence[str]
) -> None:
    model.save(path)
    with zipfile.ZipFile(path, "a") as archive:
        content = {"format_version": _FORMAT_VERSION, "class_names": list(class_names)}
        archive.writestr(_MEMBER, json.dumps(content))


def class_names(path: str | os.PathLike[str]) -> list[str] | None:
    """The class of each output of a run's `model.keras`, or None for a model from elsewhere."""
    with zipfile.ZipFile(path) as archive:
        if _MEMBER not in archive.namelist():
            return None
        content = json.loads(archive.read(_MEMBER))
    if content["format_version"] > _FORMAT_VERSION:
        raise InputError(f"{path} was written by a newer tfgda. Upgrade to read it.")
    return content["class_names"]
