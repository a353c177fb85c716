"""Loads users' `.keras` files, and saves ones that know their classes and that Keras loads."""

import importlib
import json
import os
import warnings
import zipfile
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import keras
import numpy as np
from scipy import special

from tfgda import files
from tfgda.errors import InputError, first_line
from tfgda.transfer.model import AdaptedModel

_MEMBER = "tfgda.json"
_FORMAT_VERSION = 1


class Examples(NamedTuple):
    """What a model's training inputs were like."""

    shape: tuple[int, ...]
    scale: str  # of their values: "0 to 1", "0 to 255" or "other"

    @classmethod
    def of(cls, x: np.ndarray) -> "Examples":
        low, high = x.min(), x.max()
        scale = "other" if low < 0 or high > 255 else "0 to 1" if high <= 1 else "0 to 255"
        return cls(x.shape[1:], scale)

    def warn_if_unlike(self, x: np.ndarray, name: str) -> None:
        """Pixels on another scale give confident nonsense. Tables vary too much to tell."""
        if len(self.shape) > 1 and (scale := self.of(x).scale) != self.scale:
            warnings.warn(
                f"The values of {name} are on another scale ({scale}) than those that the model "
                f"learns from ({self.scale}). If they are images, scale both alike.",
                stacklevel=2,
            )


def save_model(
    model: keras.Model,
    path: str | os.PathLike[str],
    class_names: Sequence[str],
    x: np.ndarray | None = None,
    encoding: Any = None,
) -> None:
    """`x` holds training inputs, so that image files can later be put in their form.

    A table's `encoding` does the same for its rows. A regression has no `class_names`.
    """
    content: dict[str, Any] = {"format_version": _FORMAT_VERSION, "class_names": list(class_names)}
    if x is not None:
        content["examples"] = Examples.of(x)._asdict()
    if encoding is not None:
        content["columns"] = encoding.get_config()
    with files.replacing(Path(path)) as partial:
        model.save(partial)
        with zipfile.ZipFile(partial, "a") as archive:
            archive.writestr(_MEMBER, json.dumps(content))


def are_probabilities(outputs: np.ndarray) -> bool:
    """Whether a classifier's outputs look like probabilities, and not like logits."""
    sums = outputs.shape[1] == 1 or np.allclose(outputs.sum(axis=1), 1, atol=1e-2)
    return bool(sums and outputs.min() >= 0 and outputs.max() <= 1)


def probabilities(model: keras.Model, outputs: np.ndarray) -> np.ndarray:
    """A column for each class, whether the model gives logits or not, and one output or several."""
    outputs = outputs.astype("float64")
    logits = isinstance(model, AdaptedModel) or getattr(model.loss, "from_logits", False)
    if logits or not are_probabilities(outputs):
        single = outputs.shape[1] == 1
        outputs = special.expit(outputs) if single else special.softmax(outputs, axis=1)
    return np.hstack([1 - outputs, outputs]) if outputs.shape[1] == 1 else outputs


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


def _notes(path: str | os.PathLike[str]) -> dict[str, Any]:
    with zipfile.ZipFile(path) as archive:
        if _MEMBER not in archive.namelist():
            return {}
        content = json.loads(archive.read(_MEMBER))
    if content["format_version"] > _FORMAT_VERSION:
        raise InputError(f"{path} was written by a newer tfgda. Upgrade to read it.")
    return content


def class_names(path: str | os.PathLike[str]) -> list[str] | None:
    """The class of each output of a run's `model.keras`, or None for a model from elsewhere."""
    return _notes(path).get("class_names")


def table_encoding(path: str | os.PathLike[str]) -> Any:
    """What turns a file or a DataFrame into the inputs of a run's `model.keras`, when called.

    None if the model was not trained on a table.
    """
    if (columns := _notes(path).get("columns")) is None:
        return None
    from tfgda.data.tables.encoding import TableEncoding  # pandas is slow to import

    return TableEncoding.from_config(columns)


def examples(path: str | os.PathLike[str]) -> Examples | None:
    found = _notes(path).get("examples")
    return found and Examples(tuple(found["shape"]), found["scale"])
