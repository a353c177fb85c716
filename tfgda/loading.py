"""Loads users' `.keras` files."""

import os
import warnings
import zipfile
from pathlib import Path

import keras

from tfgda import extras
from tfgda.errors import InputError, first_line


def load_model(path: str | os.PathLike[str], compile: bool = True) -> keras.Model:
    """Loads a user's file. No code in it is run."""
    if not Path(path).is_file():
        raise InputError(f"There is no file {path}. Give the path of a .keras file.")
    if not os.fspath(path).endswith(".keras") or not zipfile.is_zipfile(path):
        raise InputError(f"{path} is not a .keras file. Write one with model.save('NAME.keras').")
    try:
        with zipfile.ZipFile(path) as archive:
            if b'"module": "keras_hub' in archive.read("config.json"):
                extras.require("keras_hub", "hub", str(path))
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
