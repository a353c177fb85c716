"""`.keras` files that know the names of their classes. Stock Keras loads them too."""

import importlib
import json
import os
import warnings
import zipfile
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType

import keras

from tfgda.errors import InputError, first_line

_MEMBER = "tfgda.json"
_FORMAT_VERSION = 1


def save_model(
    model: keras.Model, path: str | os.PathLike[str], class_names: Sequence[str]
) -> None:
    model.save(path)
    with zipfile.ZipFile(path, "a") as archive:
        content = {"format_version": _FORMAT_VERSION, "class_names": list(class_names)}
        archive.writestr(_MEMBER, json.dumps(content))


def import_keras_hub(user: str) -> ModuleType:
    try:
        return importlib.import_module("keras_hub")
    except ImportError as error:
        raise InputError(
            f"{user} needs keras-hub ({first_line(error)}). Install it with: "
            'pip install "tfgda[hub]". A .keras file of stock layers needs no extra.'
        ) from error


def load_model(path: str | os.PathLike[str], compile: bool = True) -> keras.Model:
    """Loads a user's file. No code in it is run."""
    if not Path(path).is_file():
        raise InputError(f"There is no file {path}. Give the path of a .keras file.")
    if not os.fspath(path).endswith(".keras") or not zipfile.is_zipfile(path):
        raise InputError(f"{path} is not a .keras file. Write one with model.save('NAME.keras').")
    try:
        with zipfile.ZipFile(path) as archive:
            if b'"module": "keras_hub' in archive.read("config.json"):
                import_keras_hub(str(path))
        with warnings.catch_warnings():
            # Training starts with a fresh optimizer, so its saved state does not matter.
            warnings.filterwarnings("ignore", "Skipping variable loading for optimizer")
            return keras.saving.load_model(path, compile=compile, safe_mode=True)
    except InputError:
        raise
    except (ValueError, TypeError, KeyError, OSError, zipfile.BadZipFile) as error:
        raise InputError(
            f"{path} cannot be loaded: {first_line(error)[:200]} Load a model with custom or "
            "Lambda layers in Python, and use tfgda.adapt or federated.Simulation."
        ) from error


def class_names(path: str | os.PathLike[str]) -> list[str] | None:
    """The class of each output of a run's `model.keras`, or None for a model from elsewhere."""
    with zipfile.ZipFile(path) as archive:
        if _MEMBER not in archive.namelist():
            return None
        content = json.loads(archive.read(_MEMBER))
    if content["format_version"] > _FORMAT_VERSION:
        raise InputError(f"{path} was written by a newer tfgda. Upgrade to read it.")
    return content["class_names"]
